"""The entry that describes one question, from which its command, its RPC and its subprocess follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from msgspec import Struct

from berth.questions.answers import Answer
from berth.questions.requests import Request

if TYPE_CHECKING:
    from berth.manifests.reader import Reader
    from berth.model.config import Config
    from berth.questions.server_settings import ServerSettings, SettingsOwner
    from berth.questions.world import Loaded, World
    from berth.rpc.settings import Settings

R = TypeVar("R", bound=Request)
A = TypeVar("A", bound=Answer)


class Call(NamedTuple):
    """The circumstances of a question that came over gRPC."""

    settings: Settings
    reader: Reader  # with all the objects, served and brought
    served: bool  # the question is about the served cluster, not isolated


def always(_: Request) -> bool:
    return True


def never(_: Request) -> bool:
    return False


def every_namespace(_: Request) -> str:
    return ""


class Question(Struct, Generic[R, A], frozen=True):
    """An entry is pickled for the process that answers a call, so its functions cannot be lambdas."""

    name: str
    help: str  # of the command
    request: type[R]
    answer: type[A]
    answerer: Callable[[World, R], A]
    holds_nominations: bool = True  # pending pods keep the capacity of their nominated nodes
    has_markdown: bool = False  # the command offers -o markdown, for which the answer's type has a view

    # With --server, and over gRPC.
    needs_workloads: Callable[[R], bool] = always  # besides, objects that are brought always need them
    settings_from: SettingsOwner | None = None  # the service whose files belong to the served cluster
    with_settings: Callable[[R, ServerSettings], R] | None = None  # adds that service's other settings

    # Only over gRPC.
    can_be_warm: bool = False  # it can do with a World that is `loaded`, so a worker answers it from its own engine
    workloads_in: Callable[[R], str] = every_namespace  # the one namespace whose workloads it needs, if that is so
    prepare_call: Callable[[R, Call], R] | None = None  # refuses a call as too large, for example

    def ask(self, reader: Reader, config: Config, request: R, loaded: Loaded | None = None) -> A:
        return self.answerer(self.world_for(reader, config, request, loaded), request)

    def world_for(self, reader: Reader, config: Config, request: R, loaded: Loaded | None = None) -> World:
        from berth.questions.world import World  # and with it the engine, which is slow to import

        world = World(reader, config, at=request.at, call_extenders=request.call_extenders, loaded=loaded)
        world.scope = request.scope
        if self.holds_nominations:
            world.hold_nominations()
        return world
