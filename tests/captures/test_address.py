import pytest

from captures.address import root_of, url_of


@pytest.mark.parametrize("origin", ["http://host", "https://v2", "http://v1"])
@pytest.mark.parametrize(
    ("base", "api", "beside"),
    [
        ("", "/v1", ""),
        ("/v1/", "/v1", ""),
        ("/v1/chat/completions", "/v1", ""),
        ("/chat/completions", "/v1", ""),
        ("/llm", "/llm/v1", "/llm"),
        ("/v100", "/v100/v1", "/v100"),
        ("/v2/team", "/v2/team/v1", "/v2/team"),
        ("/v2/pod/openai", "/v2/pod/openai/v1", "/v2/pod/openai"),
        ("/openai", "/openai/v1", "/openai"),
        ("/openai/v1", "/openai/v1", "/openai"),
        ("/v3/v1", "/v3/v1", "/v3"),
        ("/v1/v1", "/v1/v1", "/v1"),
        ("/v1/openai/v1", "/v1/openai/v1", "/v1/openai"),
        ("/v3", "/v3", ""),
        ("/v3/chat/completions", "/v3", ""),
        ("/api/paas/v4/", "/api/paas/v4", "/api/paas"),
        ("/v1beta/openai/", "/v1beta/openai", ""),
        ("/v1/openai", "/v1/openai", ""),
        ("/v1/account/gateway/compat", "/v1/account/gateway/compat", ""),
        ("/any/chat/completions", "/any", "/any"),
    ],
)
def test_a_base_takes_the_place_of_v1_only_if_it_names_the_apis_root(origin, base, api, beside):
    root = root_of(origin, base)
    assert root_of(origin, root.removeprefix(origin)) == root
    for path in ("/chat/completions", "/models?next=/v1/", "", "?a=b"):
        assert url_of(root, "/v1" + path) == origin + api + path
    for path in ("/props?model=m", "/api/v1/models", "/version"):
        assert url_of(root, path) == origin + beside + path


@pytest.mark.parametrize("path", ["/chat/completions", "/models", "/v1beta/files", "/versions"])
def test_any_other_path_is_added_to_the_base(path):
    assert url_of("http://host/v3", path) == "http://host/v3" + path
