package cgroup

import (
	"reflect"
	"testing"
)

func TestLocate(t *testing.T) {
	const v1 = "1 0 0:1 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n" +
		"3 0 0:3 /box /cg/memory rw shared:1 - cgroup cgroup rw,memory\n"
	const v2 = "4 0 0:4 / /cg/unified rw - cgroup2 cgroup2 rw,nsdelegate\n"
	for name, c := range map[string]struct {
		membership, mounts string
		want               []Hierarchy
	}{
		"v2": {"0::/a.slice/b:c.scope\n", v2, []Hierarchy{{"/cg/unified/a.slice/b:c.scope", true, []string{Memory, CPU, Pids}}}},
		"mixed": {"3:cpuset:/\n2:memory:/box/a\n1:cpu,cpuacct:/\n0::/\n", v1 + v2, []Hierarchy{
			{"/cg/memory/a", false, []string{Memory}}, {"/cg/cpu,cpuacct", false, []string{CPU}}, {"/cg/unified", true, []string{Pids}}}},
		"outside the mount": {"2:memory:/boxes\n", v1, nil},
		"not mounted":       {"0::/\n", v1, nil},
	} {
		if got := locate(c.membership, c.mounts); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
