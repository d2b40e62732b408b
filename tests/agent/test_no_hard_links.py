"""A file system without hard links, such as a bucket that is mounted by FUSE."""

import errno
import os

import pytest

from ckpt_provider.errors import InputError


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS, errno.ENOTSUP], ids=errno.errorcode.get)
def test_it_is_refused_at_once_and_by_name(run, monkeypatch, code):
    def link(*_):
        raise OSError(code, os.strerror(code))

    run.save("hf", 1, 2, 3)
    before = run.contents()
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(InputError, match=f"this file system has no hard links.*: {run.root}/.ckpt/"):
        run.collection(delete=True).step()
    assert run.contents() == before
