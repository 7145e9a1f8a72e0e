"""An entry of `scores`. Its keys are the common ones, and those of its task, head and runner.

The lists of tasks and runners are imported inside functions, so that a config with no scores
does not wait for them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

from pydantic import (
    Field,
    GetJsonSchemaHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, InitErrorDetails

from tensormill.core.phrases import did_you_mean
from tensormill.fields import Name, Section
from tensormill.scoring.explain_key import ExplainKey
from tensormill.scoring.limits import Limit, limit_problems
from tensormill.scoring.options import (
    KINDS,
    ScoreKeys,
    ScorePart,
    UserCode,
    one_of,
    parsed_as,
    validated_by,
)

if TYPE_CHECKING:
    from tensormill.scoring.heads.base import Head
    from tensormill.scoring.runners.base import ModelNeeds, Runner
    from tensormill.scoring.tasks.base import Task

Keys = TypeVar("Keys", bound=ScoreKeys)
_ROLES = ("head", "metric")  # the keys that may name a user's function


def _head(value: Any) -> str | UserCode:
    if isinstance(value, UserCode):
        return value
    if not isinstance(value, dict):
        names = dict.fromkeys(head.name for task in all_tasks() for head in task.heads)
        return one_of(value, names, "head")
    expected = 'the name of a head, or {python: "post.py:decode"} and perhaps its `env`'
    code: UserCode = parsed_as(UserCode, value, expected)
    return code


@dataclass(frozen=True)
class Parts:
    task: "type[Task]"
    head: "type[Head]"  # with a user's function, the one that takes what that returns
    runner: "type[Runner]"


class Score(ScoreKeys):
    """A task's measures on an export, from a model or from a device's results.

    Validating gives a subclass, which has the keys of its parts too.
    """

    parts: ClassVar[Parts]

    images: str | None = None
    """The export, as DATASET/RECIPE."""
    texts: str | None = None
    """In place of `images`."""
    audio: str | None = None
    """In place of `images`."""
    task: str = "classification"
    """What is measured."""
    head: Annotated[Any, validated_by(_head, str | UserCode)] = None
    """What decodes the outputs: one of the task's heads, or {python: FILE:FUNCTION}."""
    against: Name | None = None
    """Another score on the same dataset, to compare with."""
    require: dict[str, Limit] | None = None
    """Limits on measures, and on the `drop` from `against`. The run fails if one is not met."""
    partial: bool = False
    """Allows samples to go unscored, as in a trial run. The score is marked as partial."""
    allow_chance: bool = False
    """Only warns of results that are all alike or at chance, as an untrained model's are."""
    explain: ExplainKey = Field(default=None, exclude=True)  # the score does not depend on it
    """Has the target `explain` find the layers that lose accuracy: true, or {dumps: FOLDER}."""

    @field_validator("task", mode="before")
    @classmethod
    def _known_task(cls, value: Any) -> str:
        if str(value).lower() == "translation":  # whose nearest spelling is another task
            raise ValueError("there is no task 'translation'. Did you mean 'generation'?")
        return one_of(value, [task.name for task in all_tasks()], "task")

    @model_validator(mode="wrap")
    @classmethod
    def _with_its_parts(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        if cls is not Score or not isinstance(value, dict | None):
            return handler(value)
        known = cls.all_fields()
        keys = {k: v for k, v in (value or {}).items() if v is not None or k not in known}
        common = handler({key: keys[key] for key in keys if key in cls.model_fields})
        runners = [runner for runner in all_runners() if runner.name in keys]
        if len(runners) != 1 or not any(kind in keys for kind in KINDS):
            _refuse(_unknown_keys(keys, known))  # a misspelt key may be the cause
        if len(runners) != 1:
            *others, last = (runner.name for runner in all_runners())
            raise ValueError(f"give exactly one of {', '.join(others)} and {last}")
        own_head = runners[0].own_head(keys)
        if own_head:
            if common.head not in (None, own_head):
                raise ValueError("finished results need no decoding; remove `head`")
            keys["head"] = own_head
            common = common.model_copy(update={"head": own_head})
        if "env" in keys and "env" not in runners[0].Options.model_fields:
            keys = _env_handed_on(keys)
        model = composed(_parts_of(common, runners[0], "signature" in keys))
        _refuse(_foreign_keys(keys, model))
        score = model.model_validate(keys)
        for problem in score._problems():
            raise ValueError(problem)
        return score

    def _problems(self) -> Iterator[str]:
        task = self.parts.task
        yield from self.parts.runner.problems(self.model_needs, self.kind)
        yield from self.runner.conflicts()
        yield from task.problems(self.options_of(task.Options), self.kind)
        lacks_truth = task.lacks_truth(self.options_of(task.Options), self.kind)
        if lacks_truth and self.parts.runner.own_head(self.given()):
            yield f"{task.name} needs `truth` for finished results, as there is nothing to decode"
        if lacks_truth and self.require:
            yield (
                f"{task.name} needs `truth` to meet a limit. To limit only how far the outputs "
                "are from those of `against`, use `task: tensors`"
            )
        yield from limit_problems(self.require or {}, self.configured_task, bool(self.against))

    @classmethod
    def all_fields(cls) -> Mapping[str, FieldInfo]:
        """With those of every task, head and runner."""
        fields = dict(Score.model_fields)
        for part in all_parts():
            for key, field in part.Options.model_fields.items():
                fields.setdefault(key, field)
        return fields

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        """Every key for an editor to offer, and for each task the keys that it takes."""
        fields: dict[str, Any] = {
            key: _for_every_part(key, field) for key, field in cls.all_fields().items()
        }
        every_key = create_model("Score", __base__=Section, **fields)
        schema = dict(handler.resolve_ref_schema(handler(every_key.__pydantic_core_schema__)))
        schema["description"] = (cls.__doc__ or "").partition("\n")[0]
        schema["properties"]["task"]["enum"] = [task.name for task in all_tasks()]
        del schema["required"]  # each runner requires its own key
        schema["oneOf"] = [{"required": [runner.name]} for runner in all_runners()]
        schema["allOf"] = [_schema_of_task(task) for task in all_tasks()]
        return schema

    @property
    def kind(self) -> str:
        return next((kind for kind in KINDS if getattr(self, kind) is not None), KINDS[0])

    @property
    def export(self) -> tuple[str, str]:
        dataset, _, recipe = getattr(self, self.kind).partition("/")
        return dataset, recipe

    @property
    def function(self) -> str | None:
        """FILE:FUNCTION, if its head is the user's."""
        return self.head.python if isinstance(self.head, UserCode) else None

    @property
    def user_code(self) -> dict[str, UserCode]:
        """Its head and its metric, by those keys, if they are the user's. Each has its env."""
        found = {}
        for role in _ROLES:
            code = getattr(self, role, None)
            if isinstance(code, UserCode):
                found[role] = code.model_copy(update={"env": code.env or self.runner.users_env})
        return found

    @property
    def configured_task(self) -> "type[Task]":
        """With the metrics that are known before it runs."""
        task = self.parts.task
        return task.as_configured(self.options_of(task.Options), self.require or {})

    @property
    def model_needs(self) -> "ModelNeeds":
        task = self.parts.task
        needs = replace(task.needs(self.options_of(task.Options)), task=self.task)
        if needs.condenses_logits and (self.function or self.runner.options.signature):
            return replace(needs, condenses_logits=False)  # those work on the logits themselves
        return needs

    @property
    def runner(self) -> "Runner":
        return self.parts.runner(self.options_of(self.parts.runner.Options))

    def options_of(self, options: type[Keys]) -> Keys:
        """One part's keys."""
        own = {key: value for key, value in self.given().items() if key in options.model_fields}
        return options.model_construct(**own)

    def with_keys(self, changes: Mapping[str, Any]) -> "Score":
        return Score.model_validate(self.given() | dict(changes))


def all_tasks() -> "list[type[Task]]":
    from tensormill.scoring.tasks import TASKS

    return list(TASKS.values())


def all_runners() -> "list[type[Runner]]":
    from tensormill.scoring.runners import RUNNERS

    return list(RUNNERS.values())


def all_parts() -> list[type[ScorePart]]:
    parts: list[type[ScorePart]] = list(all_runners())
    for task in all_tasks():
        parts += [task, *task.heads]
    return parts


@cache
def composed(parts: Parts) -> type[Score]:
    fields: dict[str, Any] = {}
    for part in (parts.runner, parts.task, parts.head):
        for key, field in part.Options.model_fields.items():
            if key in fields or key in Score.model_fields:
                raise TypeError(f"the key {key} of {part.__name__} belongs to another part too")
            fields[key] = (field.annotation, field)
    model = create_model("Score", __base__=Score, **fields)
    model.parts = parts
    return model


def _parts_of(common: Score, runner: "type[Runner]", has_signature: bool) -> Parts:
    from tensormill.scoring.runners.results_file import RESULTS_HEAD

    task = next(task for task in all_tasks() if task.name == common.task)
    if sum(getattr(common, kind) is not None for kind in KINDS) != 1:
        raise ValueError(
            "name the export, as DATASET/RECIPE, in exactly one of images, texts and audio"
        )
    if common.kind not in task.kinds:
        raise ValueError(f"{task.name} is for {' or '.join(task.kinds)}; check `task`")
    task = task.for_kind(common.kind)
    heads = {head.name: head for head in task.heads}
    if common.function:
        return Parts(task, task.head_after_python or task.heads[0], runner)
    if common.head in heads:
        return Parts(task, heads[common.head], runner)
    if common.head == RESULTS_HEAD:  # which the user has not written: a .json file implies it
        raise ValueError(
            "only `task: detection` scores a .json file of finished results. "
            f"For {task.name}, give the folder of the model's outputs"
        )
    if common.head:
        raise ValueError(f"{common.head} is no head of {task.name}; check `task`")
    if not task.needs_head:
        return Parts(task, task.heads[0], runner)
    has_model = runner.runs_model or has_signature or common.against
    for name in runner.known_heads:  # the model will say whether it is the one
        if has_model and name in heads:
            return Parts(task, heads[name], runner)
    raise ValueError(f"{task.name} needs a `head`: {', '.join(heads)} or your own")


def _env_handed_on(keys: dict[str, Any]) -> dict[str, Any]:
    """Where the runner has no use for `env`, it is that of the user's head and metric."""
    functions = {role: keys[role] for role in _ROLES if isinstance(keys.get(role), dict)}
    if isinstance(keys.get("metric"), str):
        functions["metric"] = {"python": keys["metric"]}
    without_env = {role: code for role, code in functions.items() if not code.get("env")}
    if not without_env:
        _refuse({"env": "nothing would run in it: it is for your own program, head or metric"})
    if not isinstance(keys["env"], str):
        _refuse({"env": "expected a conda .yaml file, or the folder or name of an env"})
    others = {key: value for key, value in keys.items() if key != "env"}
    return others | {role: code | {"env": keys["env"]} for role, code in without_env.items()}


def _unknown_keys(keys: Mapping[str, Any], known: Mapping[str, FieldInfo]) -> dict[str, str]:
    """For a score whose parts are not known."""
    return {
        key: f"unknown key.{did_you_mean(str(key), known) or ' Remove it'}"
        for key in keys
        if key not in known
    }


def _foreign_keys(keys: Mapping[str, Any], model: type[Score]) -> dict[str, str]:
    """Why the score cannot take each key that none of its parts has."""
    own = model.model_fields
    # The export and the runner are already named, and are no flags of `tensormill score`.
    choices = [key for key in own if key not in (*KINDS, model.parts.runner.name, "explain")]
    causes = {}
    for key in keys:
        if key not in own:
            remedy = f" The keys here are: {', '.join(choices)}"
            owners = _owners(key, model.parts)
            if owners:
                causes[key] = f"{key} is for {owners}.{remedy}"
            else:
                causes[key] = f"unknown key.{did_you_mean(str(key), own) or remedy}"
    return causes


def _owners(key: str, parts: Parts) -> str | None:
    def has_key(part: type[ScorePart]) -> bool:
        return key in part.Options.model_fields

    runners = [f"`{runner.name}`" for runner in all_runners() if has_key(runner)]
    heads = [head.name for head in parts.task.heads if has_key(head)]
    tasks = [task.name for task in all_tasks() if has_key(task) or any(map(has_key, task.heads))]
    if runners:
        return f"{' or '.join(runners)}, not `{parts.runner.name}`"
    if heads:
        return f"the head {' or '.join(heads)}"
    if tasks:
        return f"`task: {' or '.join(tasks)}`, not {parts.task.name}"
    return None


def _refuse(causes: Mapping[str, str]) -> None:
    """As pydantic would, so that each key gets its own line."""
    errors = [
        InitErrorDetails(type="value_error", loc=(key,), input=key, ctx={"error": cause})
        for key, cause in causes.items()
    ]
    if errors:
        raise ValidationError.from_exception_data("Score", errors)


def _for_every_part(key: str, first: FieldInfo) -> tuple[Any, FieldInfo]:
    """The type and the field of a key, which several parts may each give a type of their own."""
    types: list[Any] = []
    for part in all_parts():
        field = part.Options.model_fields.get(key)
        if field:
            own = (
                Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
            )
            if own not in types:
                types.append(own)
    if len(types) < 2:
        return first.annotation, first
    return reduce(or_, types), Field(first.default, description=first.description)


def _schema_of_task(task: "type[Task]") -> dict[str, Any]:
    keys = list(Score.model_fields)
    for part in (*all_runners(), task, *task.heads):
        keys += part.Options.model_fields
    condition: dict[str, Any] = {"properties": {"task": {"const": task.name}}}
    if task.name != Score.model_fields["task"].default:
        condition["required"] = ["task"]
    return {"if": condition, "then": {"propertyNames": {"enum": list(dict.fromkeys(keys))}}}
