package controller

import (
	"math/bits"
	"net/netip"
	"slices"
)

// prefixLength returns the longest prefix that holds capacity addresses. It is
// negative if the address family has too few.
func prefixLength(family netip.Addr, capacity int64) int {
	return family.BitLen() - bits.Len64(uint64(capacity-1))
}

func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// lowestFree returns the first range of the given prefix length in space that
// overlaps nothing taken.
func lowestFree(space netip.Prefix, length int, taken []netip.Prefix) (netip.Prefix, bool) {
	if length < space.Bits() {
		return netip.Prefix{}, false
	}
	taken = slices.SortedFunc(slices.Values(taken), func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	candidate := netip.PrefixFrom(space.Addr(), length)
	for _, used := range taken {
		if !used.Overlaps(candidate) {
			continue
		}
		// If two prefixes overlap, one contains the other. So the address after the
		// larger one is aligned for the candidate.
		larger := netip.PrefixFrom(candidate.Addr(), min(used.Bits(), length))
		candidate = netip.PrefixFrom(lastAddr(larger).Next(), length)
	}
	return candidate, candidate.IsValid() && contains(space, candidate)
}

func lastAddr(p netip.Prefix) netip.Addr {
	bytes := p.Addr().AsSlice()
	for bit := p.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}
