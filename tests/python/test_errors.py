import pickle

import pytest

import ferry


@pytest.mark.parametrize(
    ("kind", "base", "code"),
    [
        (ferry.Error, Exception, 2),
        (ferry.InvalidArgument, ValueError, 3),
        (ferry.Timeout, TimeoutError, 4),
        (ferry.Closed, ferry.Error, 11),
    ],
)
def test_the_classes(kind, base, code):
    assert issubclass(kind, ferry.Error)
    assert issubclass(kind, base)
    assert (kind.code, kind.__module__) == (code, "ferry")


def test_an_error_can_cross_to_another_process():
    host = ferry.Device("host")
    for fail in (lambda: host.put("x"), lambda: host.sibling(9), host.put(()).__dlpack__):
        with pytest.raises(ferry.Error) as caught:
            fail()
        error, copy = caught.value, pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy), copy.code) == (type(error), str(error), error.code)


def test_a_call_that_does_not_fit_its_signature_is_a_type_error():
    host = ferry.Device("host")
    for call, message in [
        (host.put, "missing the argument 'value'"),
        (lambda: host.put(1, None, False, 4), "takes at most 3"),
        (lambda: host.put(1, value=1), "multiple values for argument 'value'"),
        (lambda: host.put(1, lent=True), "unexpected keyword argument 'lent'"),
        (ferry.Buffer, "cannot create"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_a_keyword_need_not_be_interned():
    keyword = "".join(["sh", "ape"])
    assert ferry.Device("host").put(1, **{keyword: "u8[]"}).shape == ferry.Shape("u8[]")
