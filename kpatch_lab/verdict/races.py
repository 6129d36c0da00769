"""An order of events that makes a kernel fail, in terms that hold for any build of it."""

from pydantic import Field

from kpatch_lab.core.data import Model


class Place(Model):
    """Without a statement, a call or `returns`, it is the entry of `function`."""

    function: str = Field(description="NAME or FILE:NAME")
    statement: tuple[str, ...] = Field(default=(), description="the first of these that it has")
    call: str = ""
    nth: int = Field(default=0, ge=0, description="among statements that fit, from 1")
    returns: bool = False
    skip: int = Field(default=0, ge=0, description="how many arrivals pass first")

    @property
    def name(self) -> str:
        return self.function.rpartition(":")[2]

    def skipping(self, arrivals: int) -> "Place":
        return self.model_copy(update={"skip": arrivals})

    def __str__(self) -> str:
        if self.statement or self.call:
            what = f"the call of {self.call}()" if self.call else f"`{self.statement[0]}`"
            return f"{what} in {self.name}()"
        return f"the {'return' if self.returns else 'entry'} of {self.name}()"


class Order(Model):
    held: Place = Field(description="a task stays here while the others go on")
    late: tuple[Place, ...] = Field(
        default=(), description="the first task at any of these waits until one is held"
    )


class Race(Model):
    title: str = Field(description="of the crash")
    order: Order
    table: str = Field(description="the order in two columns, as in a commit message")
