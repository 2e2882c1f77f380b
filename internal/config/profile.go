package config

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/yamlfile"
)

// The built-in profiles.
const (
	DefaultProfile = "default"
	StrictProfile  = "strict"
)

// Profile sets what a sandbox sees and how much it may use. A zero limit is no limit.
type Profile struct {
	Name   string `yaml:"-"`
	Memory yamlfile.Size
	CPU    float64
	Tasks  int
	Tmp    yamlfile.Size
	Writes yamlfile.Size
	// Cache caps the persistent ~/.cache.
	Cache    yamlfile.Size
	ReadOnly []string `yaml:"read_only"`
	// Scratch lists further folders of a project where a background job gets private space to write.
	Scratch []string
	// Image, if set, is the root in place of the host's system folders and toolchains. Root is set
	// once a worker has unpacked it.
	Image string
	Root  *sandbox.Image `yaml:"-"`
	// Named lists the limits that the operator set, here or in the profile that this one
	// starts from. A worker must enforce them or refuse to start.
	Named []sandbox.Limit `yaml:"-"`
}

// Profile returns the profile called name. An empty name means [DefaultProfile].
func (c *Config) Profile(name string) (Profile, bool) {
	profile, ok := c.Profiles[cmp.Or(name, DefaultProfile)]
	return profile, ok
}

// Sandbox returns the part of p that a backend needs.
func (p Profile) Sandbox() sandbox.Profile {
	return sandbox.Profile{
		Name: p.Name, Memory: int64(p.Memory), CPU: p.CPU, Tasks: p.Tasks,
		Tmp: int64(p.Tmp), Writes: int64(p.Writes), ReadOnly: slices.Clone(p.ReadOnly), Image: p.Root,
	}
}

func builtinProfiles() map[string]Profile {
	const writes, cache = 10 * yamlfile.GiB, 5 * yamlfile.GiB
	return map[string]Profile{
		DefaultProfile: {Memory: 2 * yamlfile.GiB, Tasks: 512, Tmp: yamlfile.GiB, Writes: writes, Cache: cache},
		StrictProfile:  {Memory: 512 * yamlfile.MiB, CPU: 1, Tasks: 64, Tmp: 64 * yamlfile.MiB, Writes: writes, Cache: cache},
	}
}

// completeProfile fills what the operator left out of a new profile from the default one.
func (l *loader) completeProfile(name string) {
	profile, base := l.config.Profiles[name], l.config.Profiles[DefaultProfile]
	fields := yamlfile.Fields(reflect.ValueOf(&profile).Elem())
	_, builtin := builtinProfiles()[name]
	if !builtin {
		for key, inherited := range yamlfile.Fields(reflect.ValueOf(base)) {
			if !l.isSet("profiles." + name + "." + key) {
				fields[key].Set(inherited)
			}
		}
	}
	for _, limit := range []sandbox.Limit{sandbox.LimitMemory, sandbox.LimitCPU, sandbox.LimitTasks, sandbox.LimitTmp, sandbox.LimitWrites} {
		key := string(limit)
		set := l.isSet("profiles."+name+"."+key) || !builtin && l.isSet("profiles."+DefaultProfile+"."+key)
		if set && !fields[key].IsZero() {
			profile.Named = append(profile.Named, limit)
		}
	}
	profile.Name = name
	l.config.Profiles[name] = profile
}
