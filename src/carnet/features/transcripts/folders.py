"""The working folder that the path of one of Cursor's transcripts stands for."""

from carnet.features.clients.registry import client_named

cursor_folder = client_named("cursor").transcript_cwd
