"""The caches of RSUs and UAVs.

An entry's priority only ever rises, so a use leaves the eviction heap alone: an entry that
reaches the top with an old priority is put back with its present one.
"""

from wayside.jit import helper, inline
from wayside.sim import heap
from wayside.sim.targets import NONE
from wayside.sim.world import Cached, Fragment, World


@inline
def cacheable(world: World, fragment: Fragment, server: int) -> bool:
    return (
        fragment.content != NONE
        and server < world.setup.cloud
        and world.protection[fragment.level].cached
        and not fragment.perturbed
        and world.caches[server].capacity_bytes > 0
    )


@inline
def entry_at(world: World, server: int, content: int) -> Cached:
    return world.cached[server * world.setup.contents + content]


@inline
def _stored_bytes(world: World, fragment: Fragment) -> float:
    """A result of no stated size is taken to need as much room as its input."""
    holds_result = not world.rules.caches_inputs and fragment.result_bytes > 0
    return max(1.0, fragment.result_bytes if holds_result else fragment.size_bytes)


@helper
def request(world: World, fragment: Fragment) -> bool:
    """Count a request at the fragment's server, and say whether the cache there can serve it."""
    if not cacheable(world, fragment, fragment.server):
        return False
    entry = entry_at(world, fragment.server, fragment.content)
    entry.requests += 1
    world.clock.cache_uses += 1
    if world.setup.evicts_by_value:
        saved = fragment.size_bytes if world.rules.caches_inputs else fragment.cycles
        value = entry.requests * saved / _stored_bytes(world, fragment)
        entry.priority = max(entry.priority, value)
    else:
        entry.priority = world.clock.cache_uses
    return entry.size_bytes > 0


@helper
def store(world: World, fragment: Fragment) -> None:
    """Admit the fragment if its policy asked for that, and evict until the cache fits."""
    if not (fragment.admit and cacheable(world, fragment, fragment.server)):
        return
    server, size_bytes = fragment.server, _stored_bytes(world, fragment)
    cache, entry = world.caches[server], entry_at(world, server, fragment.content)
    if entry.size_bytes > 0 or size_bytes > cache.capacity_bytes:
        return
    if not world.setup.evicts_by_value:
        world.clock.cache_uses += 1
        entry.priority = world.clock.cache_uses
    root = server * world.setup.contents
    heap.push(world.evictions, root, cache.items, entry.priority, fragment.content)
    entry.size_bytes, fragment.stored = size_bytes, True
    cache.items += 1
    cache.used_bytes += size_bytes
    while cache.used_bytes > cache.capacity_bytes:
        least = world.evictions[root]
        victim = entry_at(world, server, least.subject)
        if victim.priority > least.key:
            heap.replace_least(world.evictions, root, cache.items, victim.priority, least.subject)
        else:
            cache.used_bytes -= victim.size_bytes
            victim.size_bytes = 0.0
            heap.pop(world.evictions, root, cache.items)
            cache.items -= 1
