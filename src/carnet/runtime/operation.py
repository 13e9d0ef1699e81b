"""`Operation`: a lazily imported function, and the rules for who may call it and where it runs."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeVar,
    overload,
)

from carnet.errors import CarnetError
from carnet.model.arguments import checked, plain_hint

if TYPE_CHECKING:
    from carnet.projects.caller import Caller

P = ParamSpec("P")
R = TypeVar("R")
Request = TypeVar("Request")


@dataclass(frozen=True, kw_only=True)
class Rules:
    writes: bool = False
    stores_text: bool = False
    """Whether the arguments are the caller's own text, to be stored in a vault."""
    repeatable: bool = True
    """Whether the operation is idempotent, and so can be retried if its answer is lost."""
    only_a_person_can: str = ""
    """For an operation that agents may not call: the action that the refusal names. Else empty."""
    hub: Literal["reader", "writer"] | None = None
    """The lowest role that a hub's member needs. None if hubs do not offer the operation."""
    in_own_process: bool = False
    """Whether the operation runs in the caller's process, and never in the daemon.

    That is for one that is slow, or needs the caller's terminal or standard input.
    """
    is_hook: bool = False
    """Whether the operation answers a client's hook. Background work pauses while it runs."""
    syncs: bool = False
    is_metered: bool = False
    """Whether a reply to an agent counts towards what memory costs its session."""
    audit: str = "mention"
    """The action under which the audit log records the memories in the result."""
    index_seconds: float = math.inf
    """How long the operation waits for changed files to be indexed."""
    may_download: bool = True
    least_limit: int = 1
    runs_when_off: bool = False
    """Whether an agent may call the operation where a person has switched Carnet off."""
    warns_of_project: bool = False
    """Whether the reply warns when the project may not be the one that the caller means."""


class LazyName:
    """A placeholder for a package, whose attributes build a dotted name and import nothing."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> "LazyName":
        return LazyName(f"{self.__name}.{attribute}")

    def __str__(self) -> str:
        return self.__name


class OperationSender:
    """A base class whose `Operation` attributes act as methods, by calling `_send`."""

    def _send(self, operation: str, arguments: Mapping[str, Any]) -> object:
        raise NotImplementedError


class Operation(Generic[P, R]):
    def __init__(self, place: str, rules: Rules, request: str | None) -> None:
        """`place` and `request` are the dotted names of the function and its request class."""
        self.place, self.rules, self._request_place = place, rules, request

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.__name__ = name

    @overload
    def __get__(self, sender: None, owner: type) -> Self: ...
    @overload
    def __get__(self, sender: OperationSender, owner: type) -> Callable[P, R]: ...
    def __get__(self, sender: OperationSender | None, owner: type) -> object:
        return self if sender is None else MethodType(self, sender)

    def __call__(self, sender: OperationSender, /, *given: object, **named: object) -> Any:
        # Naming positional arguments imports the function, so commands pass keywords.
        arguments = self._named(*given, **named) if given else named
        return sender._send(self.name, arguments)  # noqa: SLF001

    @cached_property
    def function(self) -> Callable[..., Any]:
        return _imported(self.place)

    @cached_property
    def _request(self) -> Callable[..., Any] | None:
        return _imported(self._request_place) if self._request_place else None

    @cached_property
    def signature(self) -> inspect.Signature:
        """The signature of the operation's arguments, without the `Caller`."""
        return inspect.signature(self._request or partial(self.function, None))

    # These two are for `help` and `inspect`, which see an operation as a method.
    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.function.__doc__

    @property
    def __signature__(self) -> inspect.Signature:
        sender = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        own = [p.replace(annotation=p.empty) for p in self.signature.parameters.values()]
        return inspect.Signature([sender, *own])

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check the arguments' names and types. Paths and dates are returned as strings."""
        arguments = self._named(**given)
        # Only Carnet's own typed code calls a hook's operation, and a client is waiting.
        if self.rules.is_hook:
            return arguments
        return {name: checked(name, value, self._hints[name]) for name, value in arguments.items()}

    def run(self, caller: "Caller", arguments: Mapping[str, Any]) -> Any:
        if self._request:
            return self.function(caller, self._request(**arguments))
        return self.function(caller, **arguments)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return {name: plain_hint(p.annotation) for name, p in self.signature.parameters.items()}

    def _named(self, /, *given: object, **named: object) -> dict[str, Any]:
        try:
            return self.signature.bind(*given, **named).arguments
        except TypeError as error:
            raise CarnetError("usage", f"{self.name} was called wrongly: {error}.") from None


def _imported(place: str) -> Callable[..., Any]:
    found: Callable[..., Any] = pkgutil.resolve_name(":".join(place.rsplit(".", 1)))
    return found


AnyOperation = Operation[..., Any]


# An operation's function may return a callable, which is called for the result after the store is
# released. That suits slow work such as a network request.
@overload
def operation(
    function: Callable[Concatenate["Caller", P], Callable[[], R]], rules: Rules
) -> Operation[P, R]: ...
@overload
def operation(
    function: Callable[Concatenate["Caller", P], R | Callable[[], R]], rules: Rules
) -> Operation[P, R]: ...
@overload
def operation(
    function: Callable[["Caller", Request], Callable[[], R]],
    rules: Rules,
    request: Callable[P, Request],
) -> Operation[P, R]: ...
@overload
def operation(
    function: Callable[["Caller", Request], R], rules: Rules, request: Callable[P, Request]
) -> Operation[P, R]: ...
def operation(function: object, rules: Rules, request: object = None) -> AnyOperation:
    """Declare an operation: a function, and the rules under which it runs.

    The function takes a `Caller`, and then either its own arguments or one instance of the class
    `request`, whose fields are then the operation's arguments.
    """
    return Operation(str(function), rules, str(request) if request else None)
