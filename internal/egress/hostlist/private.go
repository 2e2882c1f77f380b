package hostlist

import (
	"net/netip"
	"slices"
	"sync"
)

var ranges = sync.OnceValue(func() (r struct {
	reserved, metadata List
	global, nat64      netip.Prefix
}) {
	r.reserved = Of("0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "2001::/32", "2002::/16")
	// Clouds that keep credentials or their control channel outside the link-local range.
	r.metadata = Of("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254")
	r.global, r.nat64 = netip.MustParsePrefix("2000::/3"), netip.MustParsePrefix("64:ff9b::/96")
	return r
})

// carried returns the IPv4 address to which a packet for address is translated, if it is.
func carried(address netip.Addr) netip.Addr {
	if address = address.WithZone("").Unmap(); ranges().nat64.Contains(address) {
		bytes := address.As16()
		return netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return address
}

// Private reports whether an address is anything but one on the public internet.
func Private(address netip.Addr) bool {
	address = carried(address)
	return !address.IsGlobalUnicast() || address.IsPrivate() || address.Is6() && !ranges().global.Contains(address) ||
		ranges().reserved.contains(address) || Metadata(address)
}

// Metadata reports whether an address is link-local, or another where a cloud hands out credentials.
func Metadata(address netip.Addr) bool {
	address = carried(address)
	return address.IsLinkLocalUnicast() || ranges().metadata.contains(address)
}

func (l List) contains(address netip.Addr) bool {
	return slices.ContainsFunc(l, func(e Entry) bool { return e.Range.Contains(address) })
}
