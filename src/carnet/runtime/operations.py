"""The table of operations: each one's function, and the rules under which it runs.

An operation's arguments and result are those of its function, or of its request class. So a row
is all that the Python interface, the daemon and a hub need, and mypy checks every call.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from carnet.errors import CarnetError
from carnet.runtime.operation import (
    AnyOperation,
    LazyName,
    Operation,
    OperationSender,
    Rules,
    operation,
)

if TYPE_CHECKING:
    import carnet.broker.catalog
    import carnet.broker.invoke
    import carnet.broker.moving
    import carnet.broker.oauth
    import carnet.broker.query.planner
    import carnet.broker.requests
    import carnet.conversations.adding
    import carnet.conversations.forgetting
    import carnet.conversations.reading
    import carnet.conversations.unlearned
    import carnet.curator.applying
    import carnet.curator.batch
    import carnet.curator.capture
    import carnet.curator.notice
    import carnet.curator.running
    import carnet.curator.runs
    import carnet.curator.tidy
    import carnet.dashboard.explore
    import carnet.dashboard.memory
    import carnet.dashboard.overview
    import carnet.dashboard.records
    import carnet.dashboard.review
    import carnet.dashboard.usage
    import carnet.delivery.check
    import carnet.delivery.context
    import carnet.delivery.publish.run
    import carnet.delivery.session
    import carnet.handoff.resume
    import carnet.handoff.write
    import carnet.importers.export
    import carnet.importers.run
    import carnet.memory.audit
    import carnet.memory.browse
    import carnet.memory.decisions
    import carnet.memory.edit
    import carnet.memory.feedback
    import carnet.memory.forget
    import carnet.memory.history
    import carnet.memory.move
    import carnet.memory.recall
    import carnet.memory.remember
    import carnet.memory.requests
    import carnet.memory.undo
    import carnet.projects.settings
    import carnet.runtime.doctor
    import carnet.runtime.maintenance
    import carnet.sync.commands
    import carnet.sync.purge
else:
    # A command needs one function at most, and none if the daemon answers.
    carnet = LazyName("carnet")

_READ = Rules(hub="reader")
_METERED = Rules(hub="reader", is_metered=True)
_WRITE = Rules(writes=True, hub="writer")
_LOCAL_READ = Rules()
_LONG = Rules(in_own_process=True)
_SETTING = Rules(writes=True, only_a_person_can="change how Carnet is set up")
_LONG_SETTING = Rules(
    writes=True, only_a_person_can="change how Carnet is set up", in_own_process=True
)
_PAGE = Rules(hub="reader", only_a_person_can="use the dashboard")
_HOOK = Rules(index_seconds=2, may_download=False, is_hook=True)
_SYNC = Rules(in_own_process=True, writes=True, syncs=True)
_DECISION = Rules(
    writes=True, hub="writer", repeatable=False, only_a_person_can="approve or reject"
)
_ARCHIVE = Rules(
    in_own_process=True, writes=True, only_a_person_can="change the archive of conversations"
)
_CURATION = replace(_ARCHIVE, only_a_person_can="send memories to a model; use `tidy next`")
# On a hub, a vault's custodian decides which members may change its capabilities.
_CAPABILITY = Rules(
    writes=True, hub="reader", only_a_person_can="approve or change a capability or its secret"
)


class PublicOperations(OperationSender):
    """The operations that are methods of `Carnet`, with their functions' docstrings."""

    remember = operation(
        carnet.memory.remember.remember,
        replace(_WRITE, stores_text=True, warns_of_project=True),
        carnet.memory.requests.Remember,
    )
    recall = operation(
        carnet.memory.recall.recall,
        replace(_METERED, audit="recall", index_seconds=5, warns_of_project=True),
        carnet.memory.requests.Recall,
    )
    browse = operation(carnet.memory.browse.browse, replace(_METERED, audit="list"))
    list = operation(
        carnet.memory.browse.list_memories,
        replace(_METERED, audit="list"),
        carnet.memory.requests.ListMemories,
    )
    edit = operation(
        carnet.memory.edit.edit, replace(_WRITE, stores_text=True), carnet.memory.requests.Edit
    )
    history = operation(
        carnet.memory.history.history, Rules(only_a_person_can="look at what was deleted")
    )
    review = operation(
        carnet.curator.runs.review, replace(_READ, only_a_person_can="review", least_limit=0)
    )
    policy = operation(carnet.memory.audit.describe_policy, _READ)
    audit = operation(carnet.memory.audit.read_audit, _READ)
    forget_project = operation(carnet.memory.forget.forget_project, _SETTING)

    tidy_next = operation(carnet.curator.batch.next_batch, _LOCAL_READ)
    tidy_apply = operation(
        carnet.curator.applying.apply_answer, Rules(writes=True, repeatable=False)
    )
    tidy_forecast = operation(carnet.curator.running.forecast, _CURATION)
    tidy_with = operation(carnet.curator.running.curate, _CURATION)
    tidy_in_background = operation(carnet.curator.running.curate_in_background, _CURATION)
    tidy_log = operation(carnet.curator.runs.log, Rules(only_a_person_can="read the curator's log"))

    query = operation(carnet.broker.query.planner.query, replace(_METERED, index_seconds=5))
    capabilities = operation(carnet.broker.catalog.list_capabilities, _READ)
    capability = operation(
        carnet.broker.catalog.show, replace(_READ, only_a_person_can="inspect or approve this")
    )
    add_capability = operation(
        carnet.broker.catalog.add, _LONG_SETTING, carnet.broker.requests.AddCapability
    )
    approve_capability = operation(carnet.broker.catalog.approve, _CAPABILITY)
    revoke_capability = operation(carnet.broker.catalog.revoke, _CAPABILITY)
    remove_capability = operation(carnet.broker.catalog.remove, replace(_SETTING, repeatable=False))
    name_program = operation(
        carnet.broker.catalog.name_program, _SETTING, carnet.broker.requests.NameProgram
    )
    add_upstream = operation(
        carnet.broker.catalog.add_upstream,
        replace(_SETTING, repeatable=False),
        carnet.broker.requests.AddUpstream,
    )
    secrets = operation(carnet.broker.catalog.secrets, _READ)
    set_secret = operation(
        carnet.broker.catalog.set_secret, replace(_CAPABILITY, in_own_process=True)
    )
    remove_secret = operation(
        carnet.broker.catalog.remove_secret, replace(_CAPABILITY, in_own_process=True)
    )
    invoke = operation(carnet.broker.invoke.invoke, replace(_READ, repeatable=False))

    handoff = operation(
        carnet.handoff.write.hand_off, replace(_WRITE, stores_text=True, warns_of_project=True)
    )
    resume = operation(carnet.handoff.resume.resume, replace(_METERED, warns_of_project=True))
    handoffs = operation(carnet.handoff.resume.list_handoffs, _READ)
    close_handoff = operation(carnet.handoff.write.close, _WRITE)

    context = operation(carnet.delivery.context.context, _READ)
    check = operation(
        carnet.delivery.check.check, replace(_LONG, may_download=False, runs_when_off=True)
    )
    publish = operation(carnet.delivery.publish.run.publish, replace(_LONG, may_download=False))
    feedback = operation(carnet.memory.feedback.feedback, Rules(repeatable=False))

    conversations = operation(carnet.conversations.reading.list_conversations, _LOCAL_READ)
    conversation = operation(carnet.conversations.reading.show, _LOCAL_READ)
    lessons = operation(carnet.conversations.unlearned.unlearned, _LOCAL_READ)
    follow_conversations = operation(carnet.conversations.adding.follow, _SETTING)
    brief_conversations = operation(carnet.conversations.adding.set_briefs, _SETTING)
    exclude_conversations = operation(carnet.conversations.adding.exclude, _SETTING)

    project = operation(
        carnet.projects.settings.show, Rules(warns_of_project=True, runs_when_off=True)
    )
    projects = operation(carnet.projects.settings.names, Rules(index_seconds=0))
    set_project = operation(carnet.projects.settings.set_project, _SETTING)
    name_module = operation(
        carnet.projects.settings.name_module, replace(_SETTING, repeatable=False)
    )
    use_project = operation(carnet.projects.settings.use_project, _SETTING)
    switch_project = operation(
        carnet.projects.settings.switch_project,
        replace(_SETTING, only_a_person_can="switch Carnet off or on"),
    )

    sync = operation(carnet.sync.commands.sync, _SYNC)
    sync_status = operation(carnet.sync.commands.status, _LONG)
    join = operation(carnet.sync.commands.join, replace(_SYNC, only_a_person_can="join a hub"))
    add_vault = operation(
        carnet.sync.commands.add_vault, replace(_SYNC, only_a_person_can="add a vault")
    )
    remove_vault = operation(carnet.sync.commands.remove_vault, _LONG_SETTING)

    export = operation(
        carnet.importers.export.export, replace(_LONG, only_a_person_can="export a vault")
    )

    doctor = operation(
        carnet.runtime.doctor.diagnose, replace(_LONG, writes=True, runs_when_off=True)
    )
    choose_embedder = operation(carnet.runtime.maintenance.choose_embedder, _LONG_SETTING)


class Operations(PublicOperations):
    """Every operation: the public ones, and those for the CLI, the hooks and the dashboard.

    `Carnet` wraps some of those that are declared here in more convenient methods.
    """

    editable = operation(carnet.memory.edit.editable, _PAGE)
    mark = operation(
        carnet.memory.edit.mark,
        replace(_WRITE, only_a_person_can="pin or tag in bulk", stores_text=True),
    )
    move = operation(carnet.memory.move.move, _WRITE)
    forget = operation(carnet.memory.forget.forget_all, _WRITE, carnet.memory.requests.Selection)
    restore = operation(
        carnet.memory.forget.restore_all,
        replace(_WRITE, repeatable=False),
        carnet.memory.requests.Selection,
    )
    undo = operation(
        carnet.memory.undo.undo,
        replace(_WRITE, repeatable=False, only_a_person_can="undo a change"),
    )
    confirm = operation(carnet.memory.decisions.confirm, _WRITE)
    approve = operation(carnet.curator.runs.approve, _DECISION)
    reject = operation(carnet.curator.runs.reject, _DECISION)

    purge = operation(
        carnet.sync.purge.purge,
        replace(_LONG, writes=True, only_a_person_can="purge; an agent can forget"),
    )

    plan_tidy = operation(carnet.curator.tidy.plan, _LONG)
    apply_tidy = operation(carnet.curator.tidy.apply, Rules(writes=True, repeatable=False))
    capture = operation(carnet.curator.capture.capture, _ARCHIVE)
    tidy_notice = operation(carnet.curator.notice.pile_notice, replace(_HOOK, index_seconds=0))

    handoff_chain = operation(carnet.handoff.resume.chain, _READ)
    remove_handoff = operation(carnet.handoff.write.remove, replace(_WRITE, repeatable=False))
    push_packet = operation(carnet.handoff.write.push_packet, _WRITE)
    list_packets = operation(carnet.handoff.write.list_packets, _READ)
    pull_packet = operation(carnet.handoff.write.pull_packet, _READ)
    remove_packet = operation(
        carnet.handoff.write.remove_packet, replace(_READ, writes=True, repeatable=False)
    )

    session_start = operation(carnet.delivery.session.start, _HOOK)
    session_prompt = operation(carnet.delivery.session.prompt, _HOOK)
    session_tool = operation(carnet.delivery.session.tool, replace(_HOOK, index_seconds=0.3))
    session_attempt = operation(
        carnet.delivery.session.attempt, replace(_HOOK, index_seconds=5, runs_when_off=True)
    )
    session_stop = operation(carnet.delivery.session.stop, _HOOK)

    add_conversations = operation(carnet.conversations.adding.add, _ARCHIVE)
    forget_conversations = operation(carnet.conversations.forgetting.forget, _ARCHIVE)
    following = operation(carnet.conversations.adding.following, _LOCAL_READ)

    upstreams = operation(carnet.broker.catalog.list_upstreams, _LOCAL_READ)
    remove_upstream = operation(
        carnet.broker.catalog.remove_upstream, replace(_SETTING, repeatable=False)
    )
    movable_servers = operation(
        carnet.broker.moving.list_movable, _LONG_SETTING, carnet.broker.moving.SecretOverrides
    )
    move_server = operation(carnet.broker.moving.move, _LONG_SETTING)
    restore_server = operation(carnet.broker.moving.restore, _LONG_SETTING)
    connect = operation(carnet.broker.oauth.connect, _LONG_SETTING, carnet.broker.requests.Connect)
    disconnect = operation(carnet.broker.oauth.disconnect, _LONG_SETTING)
    artifacts = operation(carnet.broker.catalog.artifacts, _READ)

    commit = operation(carnet.runtime.maintenance.commit, Rules(writes=True, runs_when_off=True))
    reindex = operation(carnet.runtime.doctor.reindex, replace(_LONG, writes=True))
    fetch_embedder = operation(
        carnet.runtime.maintenance.fetch_embedder, replace(_LONG, index_seconds=0)
    )

    import_path = operation(carnet.importers.run.import_at, replace(_LONG, writes=True))

    overview_page = operation(carnet.dashboard.overview.overview, _PAGE)
    review_page = operation(carnet.dashboard.review.review_page, _PAGE)
    still_open = operation(carnet.dashboard.review.still_open, _PAGE)
    sessions_page = operation(carnet.dashboard.usage.sessions_page, replace(_PAGE, hub=None))
    session_page = operation(carnet.dashboard.usage.session_page, replace(_PAGE, hub=None))
    log_details = operation(carnet.dashboard.records.log_details, _PAGE)
    try_card = operation(carnet.dashboard.memory.try_card, _PAGE, carnet.memory.requests.Edit)
    memory_page = operation(carnet.dashboard.memory.memory_page, _PAGE)
    explore_page = operation(
        carnet.dashboard.explore.explore,
        replace(_PAGE, audit="glance"),
        carnet.dashboard.explore.ExploreRequest,
    )
    preview_page = operation(carnet.dashboard.explore.preview, replace(_PAGE, audit="list"))
    handoffs_page = operation(carnet.dashboard.records.handoffs_page, _PAGE)
    handoff_page = operation(carnet.dashboard.records.handoff_page, _PAGE)
    choices = operation(carnet.dashboard.explore.choices, _PAGE)
    served = operation(carnet.dashboard.explore.served, replace(_PAGE, hub=None))
    last_change = operation(carnet.dashboard.memory.last_change, _PAGE)
    artifact_page = operation(carnet.dashboard.records.artifact_page, _PAGE)
    conversations_page = operation(
        carnet.dashboard.records.conversations_page, replace(_PAGE, hub=None)
    )
    conversation_page = operation(
        carnet.dashboard.records.conversation_page, replace(_PAGE, hub=None)
    )
    remember_passage = operation(
        carnet.dashboard.records.remember_passage,
        replace(_PAGE, hub=None, writes=True),
    )
    vault_settings = operation(carnet.dashboard.records.vault_settings, _PAGE)


TABLE = {
    name: row
    for name, row in (vars(PublicOperations) | vars(Operations)).items()
    if isinstance(row, Operation)
}


def find(name: str) -> AnyOperation:
    if name not in TABLE:
        raise CarnetError("usage", f"There is no operation called {name[:40]!r}.")
    return TABLE[name]
