"""The check that the app's sign-in has the secrets and variables that it reads."""

import ast
import json

from durable.auth.tokens import SECRET_VARIABLE
from durable.project import bundle, upload
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.settings import JWKS_VARIABLES

SHORTEST_SECRET = 32


def _calls(project: Project) -> dict[str, ast.Call]:
    """The functions that the Worker's source calls, by name."""
    found: dict[str, ast.Call] = {}
    for path in (path for _, path in bundle.files_in(project.main.parent, upload.NOT_SOURCE) if path.suffix == ".py"):
        try:
            calls = (node for node in ast.walk(ast.parse(read_text(path))) if isinstance(node, ast.Call))
        except SyntaxError:
            continue  # Starting the Worker shows whether its own, newer Python agrees.
        found |= {getattr(call.func, "id", getattr(call.func, "attr", "")): call for call in calls}
    return found


def _wanted(project: Project) -> list[str]:
    calls, wanted = _calls(project), []
    if (call := calls.get("hs256")) is not None:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "secret_variable")]
        named = (argument.value for argument in arguments if isinstance(argument, ast.Constant))
        wanted.append(str(next(named, SECRET_VARIABLE)))
    if (call := calls.get("jwks")) is not None:
        given = {"url" if call.args else "", *(keyword.arg for keyword in call.keywords)}
        arguments_of = zip(JWKS_VARIABLES, ("url", "issuer", "audience"), strict=True)
        wanted += (name for name, argument in arguments_of if argument not in given)
    return wanted


def _deployed(project: Project) -> list[str]:
    listed = project.config.command("secret", "list").check("list the secrets")
    return [each["name"] for each in json.loads(listed[listed.rindex("\n[") if "\n[" in listed else 0 :])]


def secret(project: Project, *, remote: bool, flags: str) -> str:
    """`flags` are those that the commands in its advice need."""
    wanted, place = _wanted(project), project.config.place
    if SECRET_VARIABLE in project.wrangler["vars"]:
        raise ProjectError(f"{SECRET_VARIABLE} is in {place}; move it to .dev.vars and `wrangler secret put`")
    values = (
        {**project.wrangler["vars"], **{name: name for name in _deployed(project)}} if remote else project.variables()
    )
    for name in (name for name in wanted if not values.get(name)):
        if remote:
            fix = f"run `durable wrangler secret put {name}{flags}`"
        elif not project.loads_secret(name):
            fix = f"wrangler loads only the secrets that {place} requires, so add it to secrets.required"
        elif name == SECRET_VARIABLE:
            fix = f"run `durable dev{flags}` or `durable token{flags}` to make one"
        else:
            fix = f"add it to {project.config.secrets_file().name}"
        raise ProjectError(f"{name} is not set; {fix}")
    if not remote and SECRET_VARIABLE in wanted and len(values[SECRET_VARIABLE]) < SHORTEST_SECRET:
        raise ProjectError(
            f"{SECRET_VARIABLE} is short enough to be guessed; give it {SHORTEST_SECRET} characters or more"
        )
    return ", ".join(wanted) or "the app's sign-in needs none of the kit's"
