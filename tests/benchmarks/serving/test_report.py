from benchmarks.load import LoadResult
from benchmarks.serving.report import select_fastest_runs
from benchmarks.serving.timing import ServerRuns


def make_result(per_second, latency_ms):
    return LoadResult(per_second, latency_ms, latency_ms, refused_per_second=0, failed=0)


def test_each_server_is_reported_at_its_own_fastest_connection_count():
    runs = {
        16: {
            "ours": ServerRuns([make_result(900, 20)], [make_result(200, 5)]),
            "mosec": ServerRuns([make_result(500, 40)], [make_result(100, 10)]),
        },
        256: {
            "ours": ServerRuns([make_result(800, 400)]),
            "mosec": ServerRuns([make_result(700, 500)]),
        },
    }
    figures = {
        name: (fastest.requests_per_second, fastest.p99_ms, fastest.single_connection_p50_ms)
        for name, fastest in select_fastest_runs(runs).items()
    }
    assert figures == {"ours": (900, 20, 5), "mosec": (700, 500, 10)}
