import threadpoolctl

from synpmx_frames.threads import single_threaded


def blas_threads():
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


def test_calls_that_overlap_leave_blas_as_they_found_it():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = blas_threads()
        first, second = single_threaded(), single_threaded()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
