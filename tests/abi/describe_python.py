"""Prints the public Python API, one promise a line, so that a compatible change only adds lines."""

import inspect

import ferry
import ferry.jax


def describe_signature(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    yield f"{name} requires ({', '.join(required)})"
    for position, parameter in enumerate(parameters):
        plain = parameter.replace(annotation=parameter.empty)
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes at {position}: {plain}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{name} takes: {plain}"


def is_ours(cls):
    return cls.__module__.startswith("ferry")


def describe_class(name, cls):
    for base in cls.__mro__[1:]:
        if not base.__name__.startswith("_") and base is not object:
            yield f"{name} is a {base.__name__}"
    if issubclass(cls, BaseException):
        return
    if cls.__text_signature__ or inspect.isfunction(cls.__init__):
        yield from describe_signature(name, cls)
    for owner in filter(is_ours, cls.__mro__):
        for member in {*vars(owner), *inspect.get_annotations(owner)}:
            is_protocol = member.startswith("__") and callable(getattr(cls, member, None))
            if is_protocol and member not in ("__init__", "__new__", "__annotate_func__"):
                yield f"{name}.{member}"
            elif not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(cls, member, None))


def describe(name, thing):
    yield name
    if inspect.isclass(thing):
        yield from describe_class(name, thing)
    elif callable(thing):
        yield from describe_signature(name, thing)


def main():
    lines = set()
    for module in (ferry, ferry.jax):
        for name in module.__all__:
            lines.update(describe(f"{module.__name__}.{name}", getattr(module, name)))
    print(*sorted(lines), sep="\n")


if __name__ == "__main__":
    main()
