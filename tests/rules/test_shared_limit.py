from jobgate.rules.shared_limit import SharedLimit


def test_a_lone_tenant_may_use_the_whole_bound_and_no_more():
    shares = SharedLimit(100)
    assert shares.has_room("a", 100) and not shares.has_room("a", 101)
    shares.add("a", 100)
    assert not shares.has_room("a")
    shares.add("a", -1)
    assert shares.has_room("a")


def test_beyond_the_bound_only_light_tenants_get_in_and_never_beyond_twice_it():
    shares = SharedLimit(100)
    shares.add("heavy", 100)
    assert shares.has_room("light", 25) and not shares.has_room("light", 26)
    for tenant in map(str, range(100)):
        assert shares.has_room(tenant)
        shares.add(tenant, 1)
    assert not shares.has_room("one more")
