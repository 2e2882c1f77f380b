package docker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
	"github.com/moby/sys/mountinfo"

	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// paths says where the daemon finds what is mounted in the worker's container, by mount point. It is
// nil unless the worker is in one of the daemon's containers.
type paths map[string]string

// findPaths knows a container by the files that the daemon mounts in it from a folder named by its id.
func findPaths(ctx context.Context, c *client.Client, dataRoot string) (paths, error) {
	table, _ := os.ReadFile("/proc/self/mountinfo")
	id := regexp.MustCompile(`/([0-9a-f]{64})/hostname /etc/hostname `).FindSubmatch(table)
	if id == nil {
		return nil, nil
	}
	found, err := c.ContainerInspect(ctx, string(id[1]), client.ContainerInspectOptions{})
	if err != nil {
		// Another daemon's container holds both the worker and this daemon, or the probe will fail.
		return nil, unlessGone(err)
	}
	own := found.Container
	p := paths{
		"/":             filepath.Join(dataRoot, "rootfs", cmp.Or(own.Driver, "overlayfs"), own.ID), // with containerd's image store
		"/etc/hostname": own.HostnamePath, "/etc/hosts": own.HostsPath, "/etc/resolv.conf": own.ResolvConfPath,
	}
	if own.GraphDriver != nil {
		p["/"] = cmp.Or(own.GraphDriver.Data["MergedDir"], p["/"])
	}
	for _, m := range own.Mounts {
		if m.Type == mount.TypeBind || m.Type == mount.TypeVolume {
			p[m.Destination] = m.Source
		}
	}
	return p, nil
}

// mountPoints lists the worker's.
func mountPoints() ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	points := make([]string, len(mounts))
	for i, m := range mounts {
		points[i] = m.Mountpoint
	}
	return points, err
}

// onDaemon returns the daemon's name for one of the worker's paths. The worker's container may have
// mounts, such as a tmpfs, that the daemon does not see.
func (p paths) onDaemon(path string, mountPoints []string) (string, error) {
	if p == nil {
		return path, nil
	}
	for point := path; ; point = filepath.Dir(point) {
		if source := p[point]; source != "" {
			return filepath.Join(source, strings.TrimPrefix(path, point)), nil
		}
		// What is mounted inside a volume is mounted on the host too.
		if slices.Contains(mountPoints, point) && !p.inVolume(point) {
			return "", fmt.Errorf("the Docker daemon cannot see %s, which is mounted only in the worker's container; make it a volume", point)
		}
	}
}

func (p paths) inVolume(path string) bool {
	for point := range p {
		if point != "/" && pathset.Within(path, point) {
			return true
		}
	}
	return false
}
