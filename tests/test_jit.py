import os

from numba.core import caching

from sdpose.jit import jit


def add_one(value):
    return value + 1


def test_kernel_runs_without_writable_cache_directory(monkeypatch):
    def refuse_directory(locator):
        raise PermissionError(locator.get_cache_path())

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse_directory)
    kernel = jit(add_one)
    assert kernel(1) == 2 and kernel.stats.cache_path is None


def test_kernel_is_not_cached_in_read_only_installation_without_home_directory(monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(os.path, "expanduser", str)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    assert jit(add_one).stats.cache_path is None


def test_kernel_is_cached_where_possible():
    assert jit(add_one).stats.cache_path is not None
