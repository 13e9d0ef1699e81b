"""Each vault's policy and secrets, and the responses that capabilities have left."""

from carnet.domain.views import ArtifactPage, VaultSettings
from carnet.errors import CarnetError
from carnet.features.broker.catalog import secrets
from carnet.features.projects.caller import Caller
from carnet.features.review.records import describe_policy
from carnet.storage.artifacts import Artifacts

_ARTIFACT_CHARS = 50_000


def vault_settings(caller: Caller) -> VaultSettings:
    names = list(caller.store.vaults)
    return VaultSettings(
        policies=[describe_policy(caller, name) for name in names],
        secrets={name: secrets(caller, name).secrets for name in names},
    )


def artifact_page(caller: Caller, id: str) -> ArtifactPage:
    artifacts = Artifacts(caller.store.home)
    if not (found := artifacts.find(id)):
        raise CarnetError("not_found", "There is no such artifact. It may have expired.")
    text = artifacts.text(found) if found.is_text else ""
    return ArtifactPage(
        artifact=found, text=text[:_ARTIFACT_CHARS], cut=len(text) > _ARTIFACT_CHARS
    )
