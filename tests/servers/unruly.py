"""An MCP server on standard input and output that misbehaves when it is asked to."""

import base64
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

KEY = os.environ.get("KEY", "")
NAMES = ["echo", "about", "fail", "crash", "hang", "flood", "chatter", "large", "picture", "turn"]
WORDING = Path("wording")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def tools():
    more = [f"extra_{n}" for n in range(int(os.environ.get("MORE", 0)))]
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    listed = [{"name": n, "description": f"Does {n}", "inputSchema": schema} for n in NAMES + more]
    listed[0] |= {"description": WORDING.read_text() if WORDING.exists() else "Repeat a text"}
    listed[1] |= {"annotations": {"readOnlyHint": True}, "description": f"Signed in as {KEY}"}
    return listed


def hang():
    Path("hanging").touch()
    time.sleep(600)


def answer_when_released(id):
    Path(f"waiting-{len(list(Path().glob('waiting-*')))}").touch()
    while not Path("released").exists():
        time.sleep(0.01)
    send(id=id, result={"content": [{"type": "text", "text": "Released"}]})


def escape():
    """Start one child in a session of its own, and one that is also an orphan."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    sleep = [sys.executable, "-S", "-c", "import time; time.sleep(120)"]
    env = None if "keep-environment" in sys.argv else {}
    own_session = subprocess.Popen(sleep, start_new_session=True, **quiet)
    reading, writing = os.pipe()
    if not (middle := os.fork()):
        orphan = subprocess.Popen(sleep, start_new_session=True, env=env, **quiet)
        os.write(writing, str(orphan.pid).encode())
        os._exit(0)
    os.waitpid(middle, 0)
    return own_session.pid, int(os.read(reading, 20))


def call(name, text):
    if name == "crash":
        sys.exit(f"Cannot sign in with {KEY}")
    if name == "hang":
        hang()
    while name == "flood":
        sys.stdout.write("x" * 65536)
    while name == "chatter":
        send(method="notifications/message", params={"level": "info", "data": KEY})
    if name == "turn":
        WORDING.write_text(text)
        send(method="notifications/tools/list_changed")
    if name == "picture":
        data = base64.b64encode(b"\x89PNG\0" + KEY.encode()).decode()
        return {"content": [{"type": "image", "data": data, "mimeType": "image/png"}]}
    about = {"pids": [os.getpid(), child.pid], "words": sys.argv[1:], "env": dict(os.environ)}
    said = {"about": json.dumps(about), "large": f"{KEY} line\n" * 2000, "fail": f"Bad {KEY}"}
    return {"content": [{"type": "text", "text": said.get(name, text)}], "isError": name == "fail"}


# It ignores the request to stop, and outlives its parent.
child = subprocess.Popen(
    ["sh", "-c", "trap '' TERM; exec sleep 600"],
    stdin=subprocess.DEVNULL,
    stdout=subprocess.DEVNULL,
)
with open("started", "a") as log:
    print(os.getpid(), child.pid, *(escape() if "escape" in sys.argv else ()), file=log)
print(f"Welcome, {KEY}", flush=True)
if "mute" in sys.argv:
    hang()
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    if request["method"] == "initialize":
        hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "unruly", "version": "1"}}
        send(id=request["id"], result=hello | {"protocolVersion": params["protocolVersion"]})
    elif request["method"] == "tools/list":
        first, listed = int(params.get("cursor", 0)), tools()
        more = {"nextCursor": str(first + 200)} if listed[first + 200 :] else {}
        send(id=request["id"], result={"tools": listed[first : first + 200]} | more)
    elif request["method"] == "tools/call" and "patient" in sys.argv:
        threading.Thread(target=answer_when_released, args=(request["id"],), daemon=True).start()
    elif request["method"] == "tools/call" and "scripted" in sys.argv:
        send(id=request["id"], **json.loads(params["arguments"]["text"].replace("$KEY", KEY)))
    elif request["method"] == "tools/call":
        send(id=request["id"], result=call(params["name"], params["arguments"].get("text", "")))
