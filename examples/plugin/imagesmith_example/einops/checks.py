"""These run in every torch image that has einops."""

from imagesmith.suite import Checks, reference

checks = Checks()


@checks.define()
def rearrange(t):
    import einops  # the host reads this file too, and does not have it

    values = reference.ints(64 * 48, -99, 99)
    turned = einops.rearrange(t.put(values, (64, 48)), "a b -> (b a)")
    t.expect(turned, reference.transpose(values, 48), "values")
