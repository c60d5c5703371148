"""The formats, and the routes that lead to each."""

from dataclasses import dataclass

from vitbench.records.words import Word


class Format(Word):
    EAGER = "eager"
    TORCHSCRIPT = "torchscript"
    FX = "fx"
    AOTI = "aoti"

    @property
    def runs_in_cpp(self) -> bool:
        return self in (Format.TORCHSCRIPT, Format.AOTI)

    @property
    def must_load_in_python(self) -> bool:
        return self in (Format.FX, Format.AOTI)


@dataclass(frozen=True)
class Route:
    name: str
    file: str
    only_when_pinned: bool = False


ROUTES = {
    Format.EAGER: (),
    Format.TORCHSCRIPT: (Route("script", "model.pt"), Route("trace", "model.pt"), Route("fx", "model.pt", True)),
    Format.FX: (
        Route("symbolic_trace", "model.pt"),
        Route("export", "model.pt2"),
        Route("draft_export", "model.pt2"),
        Route("pickle", "model.pt", True),
    ),
    Format.AOTI: (
        Route("export", "model.pt2"),
        Route("draft_export", "model.pt2"),
        Route("max_autotune", "model.pt2", True),
    ),
}


@dataclass(frozen=True)
class Target:
    """A format, perhaps with its route pinned."""

    format: Format
    route: str | None = None

    def __str__(self) -> str:
        return str(self.format) if self.route is None else f"{self.format}:{self.route}"

    @property
    def routes(self) -> tuple[Route, ...]:
        """The routes to try, in order."""
        if self.route is None:
            return tuple(route for route in ROUTES[self.format] if not route.only_when_pinned)
        return tuple(route for route in ROUTES[self.format] if route.name == self.route)
