"""The table of every operation that an entry point can call."""

import importlib
import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, is_dataclass
from functools import cached_property, partial
from typing import Any, Literal

from carnet.errors import CarnetError

Role = Literal["reader", "writer"]


@dataclass(frozen=True)
class Operation:
    """An operation, whose function takes a `Caller` and arguments by name or as one dataclass.

    The function returns the result, or a callable that gets it without the store, as by network.
    """

    name: str
    place: str
    """The function, as `module:name` under `carnet`. Imported lazily: a command needs just one."""
    _: KW_ONLY
    writes: bool = False
    stores_text: bool = False
    """Whether the arguments are the caller's own text, to be stored in a vault."""
    repeatable: bool = True
    """Whether the operation is idempotent, and so can be retried if its answer is lost."""
    only_a_person_can: str = ""
    """The action named in the error that refuses an agent. Empty if agents are allowed."""
    hub: Role | None = None
    """The lowest role that a hub's member needs. None if hubs do not offer the operation."""
    in_own_process: bool = False
    """Whether to run in the caller, not the daemon: it is slow, or needs a terminal or input."""
    is_hook: bool = False
    """Whether this is a hook, which a client waits for at every step. Background work yields."""
    syncs: bool = False
    audit: str = "mention"
    """The action under which the audit log records the memories in the result."""
    index_seconds: float = math.inf
    """How long the operation waits for changed files to be indexed."""
    may_download: bool = True
    least_limit: int = 1
    minds_project: bool = False
    """Whether the reply warns when the project may not be the one that the caller means."""

    @cached_property
    def function(self) -> Callable[..., Any]:
        module, _, name = self.place.partition(":")
        function: Callable[..., Any] = getattr(importlib.import_module(f"carnet.{module}"), name)
        return function

    @cached_property
    def _bundle(self) -> Callable[..., Any] | None:
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        kind = parameters[0].annotation if len(parameters) == 1 else None
        return kind if isinstance(kind, type) and is_dataclass(kind) else None

    @cached_property
    def signature(self) -> inspect.Signature:
        """The signature of the operation's arguments, without the `Caller`."""
        if self._bundle:
            return inspect.signature(self._bundle)
        return inspect.signature(partial(self.function, None))

    def bound(self, arguments: dict[str, Any]) -> Callable[[Any], Any]:
        """Check and bind the arguments, and return a function that takes only the `Caller`."""
        try:
            self.signature.bind(**arguments)
        except TypeError as error:
            raise CarnetError("usage", f"{self.name} was called wrongly: {error}.") from None
        if self._bundle:
            bundle = self._bundle(**arguments)
            return lambda caller: self.function(caller, bundle)
        return partial(self.function, **arguments)


_read = partial(Operation, hub="reader")
_write = partial(Operation, writes=True, hub="writer")
_setting = partial(Operation, writes=True, only_a_person_can="change how Carnet is set up")
_page = partial(_read, only_a_person_can="use the dashboard")
_form = partial(_page, writes=True, hub="writer", repeatable=False)
_hook = partial(Operation, index_seconds=2, may_download=False, is_hook=True)
_long = partial(Operation, in_own_process=True)
_sync = partial(_long, writes=True, syncs=True)
_decision = partial(_write, repeatable=False, only_a_person_can="approve or reject")
_ARCHIVE = "change the archive of conversations"
_CAPABILITY = "approve or change a capability or its secret"
# On a hub, a vault's custodian decides which members may change its capabilities.
_capability = partial(Operation, writes=True, hub="reader", only_a_person_can=_CAPABILITY)

_OPERATIONS = [
    _write(
        "remember",
        "memory.remember:remember",
        stores_text=True,
        minds_project=True,
    ),
    _read(
        "recall",
        "memory.recall:recall",
        audit="recall",
        index_seconds=5,
        minds_project=True,
    ),
    _read("query", "broker.query.planner:query", index_seconds=5),
    _read("browse", "memory.browse:browse", audit="list"),
    _read("list", "memory.browse:list_memories", audit="list"),
    _page("editable", "memory.edit:editable"),
    _write("edit", "memory.edit:edit", stores_text=True),
    _write("move", "memory.move:move"),
    _write("forget", "memory.forget:forget_all"),
    _write("restore", "memory.forget:restore_all", repeatable=False),
    Operation("history", "memory.history:history", only_a_person_can="look at what was deleted"),
    Operation(
        "undo",
        "memory.undo:undo",
        writes=True,
        repeatable=False,
        only_a_person_can="undo a change",
    ),
    _long("purge", "sync.purge:purge", writes=True, only_a_person_can="purge; an agent can forget"),
    # Review
    _read("review", "memory.review:inbox", least_limit=0, only_a_person_can="review"),
    _write("confirm", "memory.decisions:confirm"),
    _decision("approve", "memory.decisions:approve"),
    _decision("reject", "memory.decisions:reject"),
    _long("plan_tidy", "curator.tidy:plan"),
    Operation("tidy", "curator.tidy:apply", writes=True, repeatable=False),
    _read("policy", "memory.audit:describe_policy"),
    _read("audit", "memory.audit:read_audit"),
    # Handoffs
    _write("handoff", "handoff.write:hand_off", stores_text=True, minds_project=True),
    _read("resume", "handoff.resume:resume", minds_project=True),
    _read("handoffs", "handoff.resume:list_handoffs"),
    _read("handoff_chain", "handoff.resume:chain"),
    _write("close_handoff", "handoff.write:close"),
    _write("remove_handoff", "handoff.write:remove", repeatable=False),
    _write("push_packet", "handoff.exchange:push"),
    _read("list_packets", "handoff.exchange:listing"),
    _read("pull_packet", "handoff.exchange:pull"),
    _read("remove_packet", "handoff.exchange:remove", writes=True, repeatable=False),
    # Delivery
    _read("context", "delivery.context:context"),
    _hook("session_start", "delivery.session:start"),
    _hook("session_prompt", "delivery.session:prompt"),
    _hook("session_tool", "delivery.session:tool", index_seconds=0.3),
    _hook("session_attempt", "delivery.session:attempt", index_seconds=5),
    _hook("session_stop", "delivery.session:stop"),
    # Conversations, which no hub has
    _long("add_conversations", "conversations.adding:add", writes=True, only_a_person_can=_ARCHIVE),
    Operation("conversations", "conversations.reading:list_conversations"),
    Operation("conversation", "conversations.reading:show"),
    Operation("lessons", "conversations.unlearned:unlearned"),
    _long(
        "forget_conversations",
        "conversations.forgetting:forget",
        writes=True,
        only_a_person_can=_ARCHIVE,
    ),
    Operation("following", "conversations.adding:following"),
    _setting("follow_conversations", "conversations.adding:follow"),
    _setting("exclude_conversations", "conversations.adding:exclude"),
    # Capabilities
    _read("capabilities", "broker.catalog:list_capabilities"),
    _read("capability", "broker.catalog:show", only_a_person_can="inspect or approve this"),
    _setting("add_capability", "broker.adding:add", in_own_process=True),
    _capability("approve_capability", "broker.catalog:approve"),
    _capability("revoke_capability", "broker.catalog:revoke"),
    _setting("remove_capability", "broker.catalog:remove", repeatable=False),
    _setting("name_program", "broker.adding:name_program"),
    _setting("add_upstream", "broker.upstreams:add_upstream", repeatable=False),
    Operation("upstreams", "broker.upstreams:list_upstreams"),
    _setting("remove_upstream", "broker.upstreams:remove_upstream", repeatable=False),
    _setting("movable_servers", "broker.moving:movable", in_own_process=True),
    _setting("move_server", "broker.moving:move", in_own_process=True),
    _setting("restore_server", "broker.moving:restore", in_own_process=True),
    _setting("connect", "broker.connect:connect", in_own_process=True),
    _setting("disconnect", "broker.connect:disconnect", in_own_process=True),
    _read("secrets", "broker.catalog:secrets"),
    # A keyring may ask for its password.
    _capability("set_secret", "broker.catalog:set_secret", in_own_process=True),
    _capability("remove_secret", "broker.catalog:remove_secret", in_own_process=True),
    _read("invoke", "broker.invoke:invoke", repeatable=False),
    _read("artifacts", "broker.catalog:artifacts"),
    # Projects
    Operation("project", "projects.settings:show", minds_project=True),
    Operation("projects", "projects.settings:names", index_seconds=0),
    _setting("set_project", "projects.settings:set_project"),
    _setting("name_module", "projects.settings:name_module", repeatable=False),
    _setting("use_project", "projects.settings:use_project"),
    _setting("forget_project", "memory.forget:forget_project"),
    # Vaults
    _sync("sync", "sync.commands:sync"),
    _long("sync_status", "sync.commands:status"),
    _sync("join", "sync.join:join", only_a_person_can="join a hub"),
    _sync("add_vault", "sync.commands:add_vault", only_a_person_can="add a vault"),
    _setting("remove_vault", "sync.commands:remove_vault", in_own_process=True),
    Operation("commit", "runtime.maintenance:commit", writes=True),
    # Import and export
    _long("import", "importers.run:import_at", writes=True),
    _long("export", "importers.export:export", only_a_person_can="export a vault"),
    _long("capture", "curator.capture:capture_from", writes=True),
    # Maintenance
    _long("doctor", "runtime.doctor:diagnose", writes=True),
    _long("reindex", "runtime.doctor:reindex", writes=True),
    _setting("choose_embedder", "runtime.maintenance:choose_embedder", in_own_process=True),
    _long("fetch_embedder", "runtime.maintenance:fetch_embedder", index_seconds=0),
    # The dashboard
    _page("overview_page", "dashboard.overview:overview"),
    _page("review_page", "dashboard.overview:review_page"),
    _page("memory_page", "dashboard.memory:memory_page"),
    _page("explore_page", "dashboard.explore:explore", audit="glance"),
    _page("preview_page", "dashboard.explore:preview", audit="list"),
    _page("handoffs_page", "dashboard.records:handoffs_page"),
    _page("handoff_page", "dashboard.records:handoff_page"),
    _page("choices", "dashboard.changes:choices"),
    _form("correct", "dashboard.changes:correct", stores_text=True),
    _form("move_one", "dashboard.changes:move_one"),
    _form("act_on", "dashboard.changes:act_on"),
    _page("last_change", "dashboard.changes:last_change"),
    _form("undo_change", "dashboard.changes:undo_change"),
    _page("artifact_page", "dashboard.records:artifact_page"),
    _page("conversations_page", "dashboard.records:conversations_page", hub=None),
    _page("conversation_page", "dashboard.records:conversation_page", hub=None),
    _page("remember_passage", "dashboard.records:remember_passage", hub=None, writes=True),
    _page("vault_settings", "dashboard.records:vault_settings"),
]

TABLE = {operation.name: operation for operation in _OPERATIONS}


def find(name: str) -> Operation:
    if name not in TABLE:
        raise CarnetError("usage", f"There is no operation called {name[:40]!r}.")
    return TABLE[name]
