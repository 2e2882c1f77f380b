package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/wire"
)

// Docker says which tiers run in containers, and on which daemon.
type Docker struct {
	Tiers []wire.Tier
	// Host is the daemon's address. Empty means $DOCKER_HOST, or else the usual sockets.
	Host string
	// Runtime is one of the daemon's OCI runtimes, such as runsc.
	Runtime string
}

// Serves reports whether a tier runs in containers.
func (d Docker) Serves(tier wire.Tier) bool { return slices.Contains(d.Tiers, tier) }

// validateDocker also makes the paths of images absolute.
func (l *loader) validateDocker(d Docker) {
	for i := range d.Tiers {
		choose(l, fmt.Sprintf("docker.tiers.%d", i), &d.Tiers[i], "low", "medium", "high")
	}
	if d.Host != "" && !strings.HasPrefix(d.Host, "unix:///") && !strings.HasPrefix(d.Host, "tcp://") {
		l.fail("docker.host", "expected an address such as unix:///var/run/docker.sock")
	}
	for name, profile := range l.config.Profiles {
		if strings.IndexAny(profile.Image, "/.~$") == 0 {
			l.resolvePath("profiles."+name+".image", &profile.Image)
			l.config.Profiles[name] = profile
		} else if strings.HasSuffix(profile.Image, ".tar") && !strings.Contains(profile.Image, ":") {
			l.fail("profiles."+name+".image", "write ./%s for a file, or add a tag for a registry's image", profile.Image)
		}
	}
}
