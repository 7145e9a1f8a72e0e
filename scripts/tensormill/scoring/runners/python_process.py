"""The process in which a score's `python` function runs."""

import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.process import Ending, NotStartedError, Process, started
from tensormill.core.user_code import Dependencies, split_address
from tensormill.exports import function_worker
from tensormill.scoring.outputs import Named
from tensormill.scoring.runners import python_worker
from tensormill.scoring.runners.program_run import ProgramRun

_SECONDS_TO_RELEASE = 10  # the device, as its Python exits


@dataclass(kw_only=True)
class FunctionProcess:
    address: str
    program: ProgramRun
    process: Process
    ending: Future[Ending]
    calls: IO[bytes]
    replies: IO[bytes]
    dependencies: Dependencies = field(default_factory=Dependencies)
    seconds: list[float] = field(default_factory=list)  # of each call
    gives_texts: bool = False

    def wait_until_loaded(self) -> None:
        reply, _ = self._reply("while it loaded the model")
        if "returned" in reply:
            raise self.program.error(
                f"{self.address} returned {reply['returned']}. It must return a function, which "
                "takes a dict of inputs and returns the outputs."
            )

    def call(self, inputs: Mapping[str, Any], sample: str) -> Named:
        with suppress(BrokenPipeError):  # the missing reply shows it
            function_worker.send(self.calls, {}, inputs)
        reply, arrays = self._reply(f"on {sample}")
        if "returned" in reply:
            raise self.program.error(
                f"the function from {self.address} returned {reply['returned']}, on {sample}. "
                "It must return a list or a dict of NumPy arrays."
            )
        count = len(next(iter(inputs.values())))
        if reply.get("texts", count) != count:
            raise self.program.error(
                f"the function from {self.address} returned {counted(reply['texts'], 'text')} for "
                f"a batch of {count:,}, on {sample}. It must return one for each sample."
            )
        self.gives_texts = "texts" in reply
        self.seconds.append(reply["seconds"])
        return arrays

    def _reply(self, when: str) -> tuple[dict[str, Any], Named]:
        try:
            reply, arrays = function_worker.receive(self.replies)
        except EOFError:
            self.close()
            ending = self.ending.result()
            raise self.program.failure(f"{self.address}, {when},", ending) from None
        self.dependencies.add(Dependencies.from_json(reply["read"]))
        if "error" in reply or "returned" in reply:
            self.close()  # so that all it has printed is in the log
        if "error" in reply:
            self.program.note(reply["traceback"])
            raise self.program.error(f"{reply['error']}, {when}. {_remedy(reply['error'])}.")
        return reply, arrays

    def close(self) -> None:
        """It ends when it has no more calls."""
        with suppress(BrokenPipeError):
            self.calls.close()
        try:
            self.ending.result(_SECONDS_TO_RELEASE)
        except TimeoutError:  # a library's threads may never end
            self.process.kill()
            self.ending.result()


@contextmanager
def loaded_function(
    address: str, python: str, model: Path | None, program: ProgramRun, takes_texts: bool
) -> Iterator[FunctionProcess]:
    """Its calls have pipes of their own, since vendors' libraries print a lot."""
    file, name = split_address(address)
    model_path = str(model.absolute()) if model else None
    with ExitStack() as stack:
        their_calls, calls = os.pipe()
        replies, their_replies = os.pipe()
        call_pipe = open(calls, "wb")  # noqa: SIM115  # closing it may fail, so `close` does that
        reply_pipe = stack.enter_context(open(replies, "rb"))
        arguments = {
            "path": str(file),
            "name": name,
            "model_path": model_path,
            "takes_texts": takes_texts,
            "calls": their_calls,
            "replies": their_replies,
        }
        command = [python, "-B", python_worker.__file__, json.dumps(arguments)]
        launch = program.launch(command, program.filled_variables({}))
        try:
            process = stack.enter_context(
                started(replace(launch, pass_fds=(their_calls, their_replies)))
            )
        except NotStartedError as error:
            call_pipe.close()
            raise UserError(f"{program.name}: its Python {error.ending.how}.") from None
        finally:
            os.close(their_calls)
            os.close(their_replies)
        pool = stack.enter_context(ThreadPoolExecutor(1))
        function = FunctionProcess(
            address=address,
            program=program,
            process=process,
            ending=pool.submit(process.wait),
            calls=call_pipe,
            replies=reply_pipe,
        )
        stack.callback(function.close)
        function.wait_until_loaded()
        yield function


def _remedy(error: str) -> str:
    if "ModuleNotFoundError" in error:
        return "Give the score an `env` that has it"
    if "SystemExit" in error:
        return 'If that ends a script, put it under `if __name__ == "__main__":`'
    return "Correct it"
