package hostlist

import (
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestHas(t *testing.T) {
	list := Of("example.com", "*.example.org", "db.example.net:5432", "10.1.0.0/16", "[2001:db8::1]:443", "not a host")
	for text, want := range map[string]bool{
		"example.com:80": true, "www.example.com:80": false, "notexample.com:80": false, "example.com.example.net:80": false,
		"a.b.example.org:1": true, "example.org:1": false, "anexample.org:1": false,
		"db.example.net:5432": true, "db.example.net:22": false,
		"10.1.2.3:9": true, "[::ffff:10.1.2.3]:9": true, "10.2.0.1:9": false, "[2001:db8::1]:443": true, "[2001:db8::1]:80": false,
	} {
		e, err := Parse(text)
		if got := list.Has(e.Host(), e.Port); err != nil || got != want {
			t.Errorf("%s: got %t, %v", text, got, err)
		}
	}
	for other, want := range map[string]bool{"*.com": true, "a.example.org:443": true, "db.example.net": true, "db.example.net:443": false, "10.0.0.0/8": true} {
		if got := list.Overlaps(Of(other)); got != want {
			t.Errorf("overlap with %s: got %t", other, got)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, text := range []string{"", "a..b", "Example.com", "a/b", "a:0", "a:99999", "a*.com", "127.1", "2130706433", "0x7f.0x1", "fe80::1%eth0", "preset:npm", strings.Repeat("a.", 127) + "b"} {
		if e, err := Parse(text); err == nil {
			t.Errorf("%q gave %+v", text, e)
		}
	}
	for _, name := range PresetNames() {
		if hosts := Preset(name); hosts == nil || len(Of(hosts...)) != len(hosts) {
			t.Errorf("preset %s: %q", name, hosts)
		}
	}
}

func TestPrivate(t *testing.T) {
	for want, addresses := range map[bool]string{
		true: "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.31.0.1 192.168.1.1 169.254.169.254 100.64.0.1 168.63.129.16 224.0.0.1 255.255.255.255 " +
			":: ::1 ::7f00:1 fe80::1 fe80::1%eth0 fec0::1 fd00:ec2::254 ff02::1 2002:7f00:1:: 64:ff9b:1::1",
		false: "1.1.1.1 172.32.0.1 100.128.0.1 192.0.2.1 2606:4700::1111",
	} {
		for text := range strings.FieldsSeq(addresses) {
			if got := Private(netip.MustParseAddr(text)); got != want {
				t.Errorf("%s: got %t", text, got)
			}
		}
	}
}

func TestWrappingAnAddressChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.SampledFrom([]byte{0, 1, 10, 100, 127, 169, 172, 192, 198, 224, 240}).Draw(t, "first")
		address := netip.AddrFrom4([4]byte{first, rapid.Byte().Draw(t, "b"), rapid.Byte().Draw(t, "c"), rapid.Byte().Draw(t, "d")})
		for _, prefix := range []string{"::ffff:", "64:ff9b::"} {
			if wrapped := netip.MustParseAddr(prefix + address.String()); Private(wrapped) != Private(address) || Metadata(wrapped) != Metadata(address) {
				t.Fatalf("%s differs from %s", wrapped, address)
			}
		}
	})
}
