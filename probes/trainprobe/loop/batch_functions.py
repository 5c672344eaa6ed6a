"""Finding a function such as `get_batch("train")`, which a script uses in place of a loader.

During the first steps, a profiler records what the script's functions return. The function whose
result became the model's input is the source of the batches.
"""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from trainprobe.engine.data.batches import tensors_in
from trainprobe.loop.batches import BatchFunction
from trainprobe.loop.variables import Variables
from trainprobe.tracebacks import is_user_file

if TYPE_CHECKING:
    from trainprobe.loop.watcher import Watcher

_GENERATOR_OR_VARIADIC = inspect.CO_GENERATOR | inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _arguments_key(arguments: dict[str, Any]) -> tuple[object, ...]:
    """Return a key that is equal for calls with the same arguments."""
    return tuple(v if isinstance(v, str | int | float) else id(v) for v in arguments.values())


def _arguments_in(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: frame.f_locals[name] for name in names}


class BatchFunctions:
    """Finds the function that returned the batches of the first steps, if one did.

    Each set of arguments makes a separate source, so `get_batch("train")` and `get_batch("val")`
    are told apart. The sources are added to the watcher's `trained_on` and `evaluated_on`.
    """

    def __init__(self, watcher: "Watcher", variables: Variables) -> None:
        self.code: CodeType | None = None
        self._watcher, calls = watcher, watcher.calls
        self._known: dict[object, BatchFunction] = {}
        watcher.calls = CallRecorder()
        if watcher.trained_on or watcher.inputs is None:
            return
        if not (
            train := calls.find_batch_function(watcher.inputs, (v for _, v in variables.items()))
        ):
            return
        self._train, self.code = train, train.function.__code__
        self._known[_arguments_key(train.arguments)] = train
        watcher.trained_on[train] = sum(call.code is self.code for call in calls.returned)
        for call in calls.without_gradients:
            if call.code is self.code:
                watcher.evaluated_on[self._called_with(call.arguments)] = None

    def called_in(self, frame: FrameType) -> BatchFunction:
        """Return the source for the call of the function that this frame is running."""
        return self._called_with(_arguments_in(frame))

    def hook(self, variables: Variables) -> None:
        """Route the script's later calls of the function through the watcher."""
        if self.code is None:
            return
        function = self._train.function
        signature = inspect.signature(function)

        def sample(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            source = self._called_with(bound.arguments)
            return self._watcher.fetch(source, 0, partial(function, *args, **kwargs))

        variables.replace(function, sample)
        for value in self._train.arguments.values():
            if inspect.getattr_static(type(value), function.__name__, None) is function:
                setattr(type(value), function.__name__, sample)

    def _called_with(self, arguments: dict[str, Any]) -> BatchFunction:
        if (key := _arguments_key(arguments)) not in self._known:
            self._known[key] = BatchFunction(function=self._train.function, arguments=arguments)
        return self._known[key]


@dataclass(kw_only=True)
class RecordedCall:
    code: CodeType
    arguments: dict[str, Any]
    result: list[Tensor] = field(default_factory=list)


class CallRecorder:
    """A profiler that records each call of the script's functions that may have given a batch."""

    def __init__(self) -> None:
        self.returned: list[RecordedCall] = []
        #: Calls that were made without gradients. One may have loaded validation data.
        self.without_gradients: list[RecordedCall] = []
        self._open: dict[FrameType, RecordedCall] = {}

    def record(self, frame: FrameType, event: str, result: Any) -> None:
        code = frame.f_code
        if (
            event == "call"
            and not code.co_flags & _GENERATOR_OR_VARIADIC
            and is_user_file(code.co_filename)
        ):
            self._open[frame] = RecordedCall(code=code, arguments=_arguments_in(frame))
        elif event == "return" and (call := self._open.pop(frame, None)):
            if not torch.is_grad_enabled():
                if not any(isinstance(value, Tensor) for value in call.arguments.values()):
                    self.without_gradients.append(call)
                return
            is_batch = isinstance(result, Tensor | tuple | list | dict)
            call.result = list(tensors_in(result)) if is_batch else []
            if call.result and not any(tensor.requires_grad for tensor in call.result):
                self.returned.append(call)

    def find_batch_function(self, inputs: Tensor, values: Iterable[object]) -> BatchFunction | None:
        """Return the outermost function that returned `inputs`, if its arguments never vary."""
        for call in reversed(self.returned):
            if any(_is_same_data(inputs, tensor) for tensor in call.result):
                same_function = [other for other in self.returned if other.code is call.code]
                holders = (type(value) for value in call.arguments.values())
                methods = [inspect.getattr_static(h, call.code.co_name, None) for h in holders]
                for function in (*values, *methods):
                    is_match = inspect.isfunction(function) and function.__code__ is call.code
                    if (
                        is_match
                        and len({_arguments_key(other.arguments) for other in same_function}) == 1
                    ):
                        return BatchFunction(function=function, arguments=call.arguments)  # type: ignore[arg-type]
        return None


def _is_same_data(one: Tensor, other: Tensor) -> bool:
    is_alike = one.layout is other.layout is torch.strided and one.numel() == other.numel()
    return is_alike and torch.equal(one.flatten(), other.flatten().to(one))
