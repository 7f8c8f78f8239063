"""Finds the GPUs, and gives each rank its device. Needs no CUDA package until a GPU is seen."""

import ctypes
import importlib
import socket
from typing import NamedTuple

from hpcnn.errors import InputError
from hpcnn.runtime.ranks import Ranks

_NO_DEVICE, _STUB_LIBRARY = 100, 34  # the driver's error codes
_MAJOR_CAPABILITY, _OLDEST_CAPABILITY = 75, 7


class Card(NamedTuple):
    uuid: bytes
    name: str


class Survey(NamedTuple):
    """What one rank sees."""

    host: str
    cards: tuple[Card, ...] = ()
    driver: str = ""  # the CUDA version that it supports
    problem: str = ""  # why its GPUs cannot be used


class Device(NamedTuple):
    host: str
    gpu: int | None = None  # among those that the rank sees
    card: Card | None = None
    coordinates_only: bool = False

    def __str__(self) -> str:
        if self.coordinates_only:
            return "only coordinates"
        return f"has GPU {self.gpu} ({self.card.name}) on {self.host}" if self.card else f"has a core of {self.host}"


class Assignment(NamedTuple):
    devices: tuple[Device, ...]  # by rank
    note: str = ""  # why a GPU that is there goes unused

    @property
    def kind(self) -> str:
        return "gpu" if self.devices[-1].card else "cpu"

    def lines(self) -> list[str]:
        """For the log. Ranks on CPUs are all alike."""
        listed = (f"Rank {rank} {one}" for rank, one in enumerate(self.devices) if one.card or one.coordinates_only)
        return [*listed, *filter(None, [self.note])]


def assign_devices(wanted: str, dedicated_coordinator: bool, ranks: Ranks) -> Assignment:
    """Collective. `wanted` is "auto", "cpu" or "gpu"."""
    own = Survey(socket.gethostname()) if wanted == "cpu" else with_libraries(survey())
    return plan(wanted, dedicated_coordinator, ranks.allgather(own))


def plan(wanted: str, dedicated_coordinator: bool, surveys: list[Survey]) -> Assignment:
    several = len(surveys) > 1
    cards = {card.uuid for one in surveys for card in one.cards}
    coordinator = several and (dedicated_coordinator or len(surveys) == len(cards) + 1 or not surveys[0].cards)
    workers = list(enumerate(surveys))[coordinator:]
    obstacles = (
        f"rank {rank} on {one.host} {one.problem or 'sees no GPU'}"
        for rank, one in workers
        if one.problem or not one.cards
    )
    if obstacle := next(obstacles, ""):
        if wanted == "gpu":
            raise InputError(f'device is "gpu", but {obstacle}.')
        noticed = cards or any(one.problem for one in surveys)
        idle = several and dedicated_coordinator
        devices = tuple(Device(one.host, coordinates_only=idle and not rank) for rank, one in enumerate(surveys))
        return Assignment(devices, f"This job runs on the CPU, because {obstacle}." if noticed else "")
    assigned = [Device(surveys[0].host, coordinates_only=True)] * coordinator
    earlier: list[tuple[Card, ...]] = []
    for _, one in workers:
        # By rank among those that see the same cards, since a scheduler may show each rank its own.
        index = earlier.count(one.cards) % len(one.cards)
        earlier.append(one.cards)
        assigned.append(Device(one.host, index, one.cards[index]))
    return Assignment(tuple(assigned))


def survey() -> Survey:
    """Ask the driver itself, so that a GPU is noticed even where the packages to use it are missing."""
    host = socket.gethostname()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Survey(host)
    if status := driver.cuInit(0):
        absent = status in (_NO_DEVICE, _STUB_LIBRARY)
        return Survey(host, problem="" if absent else f"has a CUDA driver that fails to start (error {status})")
    count, version, handle, major = (ctypes.c_int() for _ in range(4))
    driver.cuDeviceGetCount(ctypes.byref(count))
    driver.cuDriverGetVersion(ctypes.byref(version))
    cards, problem = [], ""
    for index in range(count.value):
        name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        driver.cuDeviceGet(ctypes.byref(handle), index)
        driver.cuDeviceGetName(name, len(name), handle)
        driver.cuDeviceGetUuid_v2(uuid, handle)  # the first version gives all of a card's MIG slices one name
        driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR_CAPABILITY, handle)
        cards.append(Card(uuid.raw, name.value.decode(errors="replace")))
        if major.value < _OLDEST_CAPABILITY:
            problem = f"has a {cards[-1].name}, which is older than compute capability {_OLDEST_CAPABILITY}.0"
    return Survey(host, tuple(cards), f"{version.value // 1000}.{version.value % 1000 // 10}", problem)


def with_libraries(found: Survey) -> Survey:
    """The survey, with a problem if the packages for its GPUs do not load."""
    if found.problem or not found.cards:
        return found
    try:
        for module in ("cupy", "numba_cuda"):
            importlib.import_module(module)
        importlib.import_module("cupy").cuda.runtime.getDeviceCount()
    except (ImportError, OSError, RuntimeError) as error:
        reason = next(filter(None, str(error).splitlines()), type(error).__name__)
        extra = "cuda12" if found.driver.startswith("12") else "cuda13` or `cuda12"
        return found._replace(problem=f"cannot use its GPU ({reason}): install hpcnn's `{extra}` extra")
    return found
