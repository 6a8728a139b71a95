from berth.model.recently_used import RecentlyUsed


def test_the_value_that_has_gone_unused_the_longest_makes_way():
    cache = RecentlyUsed(2)
    first = cache.get("a", lambda: ["a"])
    cache.get("b", lambda: ["b"])
    assert cache.get("a", list) is first
    cache.get("c", lambda: ["c"])
    assert list(cache.values()) == [["a"], ["c"]]
