"""One problem as a model is given it, and how the reply is ended and read."""

from dataclasses import dataclass, replace

from arithlens.answers.parsing import parse_reply
from arithlens.answers.stopping import StopRule
from arithlens.answers.tags import open_reasoning
from arithlens.datasets.formats import Format, graded
from arithlens.datasets.problems import Problem
from arithlens.engine.readouts import Readout
from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation
from arithlens.files import Record
from arithlens.models.tokens import Tokens
from arithlens.tasks.boundary import Start


@dataclass(frozen=True)
class Prompt:
    problem: Problem
    format: Format
    text: str
    start: Start
    invites_prose: bool = False
    """Whether a chat model replies freely, and does not go on from the format's own ending."""

    @property
    def tokens(self) -> Tokens:
        return self.start.tokens

    def row(self, readout: Readout | None = None) -> Row:
        stop = StopRule()
        if not self.invites_prose:
            stop = replace(self.format.stop, redone=self.start.dropped)
        return Row(self.tokens, first_tokens=self.start.allowed, readout=readout, stop=stop)

    def prediction(self, written: Continuation) -> Record:
        """Its line of predictions.jsonl."""
        output = self.start.output(written.text)
        opener, _ = open_reasoning(self.text)
        read = parse_reply if self.invites_prose else self.format.read
        parsed = read(opener + output, self.problem.terms, written.cut_off)
        answer = graded(self.text, self.problem, output, parsed)
        return answer | {"case": self.problem.case, "template": self.format.name}
