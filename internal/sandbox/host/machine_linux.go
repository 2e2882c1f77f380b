package host

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sluice/sluice/internal/sandbox/confine"
)

// Options says how programs run.
type Options struct {
	// User is empty for nobody or, unless this process is root, for its own user.
	User string
	// Groups adds to the user's own.
	Groups []string
	// Path lists the only folders that programs are taken from.
	Path []string
	// Hidden lists files and folders, with symlinks resolved, that no confined program may read.
	Hidden []string
}

// Machine runs programs on the host. It is safe for concurrent use.
type Machine struct {
	options Options
	// self runs privileged actions, and confined all else.
	self, confined account
	landlock       int
}

type account struct {
	name, home string
	uid, gid   int
	groups     []uint32
}

// New refuses a setting that this host cannot hold to, and names the fix.
func New(o Options) (*Machine, error) {
	m := &Machine{options: o, landlock: confine.LandlockVersion()}
	if m.landlock < landlockMinimum {
		return nil, errors.New("the host tier needs Landlock (Linux 6.2 or later, with landlock in the lsm= list) to keep commands from writing; " +
			"enable it, or take host out of worker.tiers")
	}
	m.self = account{name: strconv.Itoa(os.Geteuid()), home: "/", uid: os.Geteuid(), gid: os.Getegid()}
	if own, err := user.LookupId(m.self.name); err == nil {
		m.self.name, m.self.home = own.Username, own.HomeDir
	}
	if m.self.uid != 0 {
		if o.User != "" && o.User != m.self.name || o.Groups != nil {
			return nil, fmt.Errorf("only a root worker can take on host.user and host.groups; leave them out to run commands as %s", m.self.name)
		}
		m.confined = m.self
		return m, nil
	}
	var err error
	if m.confined, err = lookUpAccount(cmp.Or(o.User, "nobody"), o.Groups); err != nil {
		return nil, fmt.Errorf("host.user, host.groups: %w", err)
	}
	if a := m.confined; a.uid == 0 || a.gid == 0 || slices.Contains(a.groups, 0) {
		return nil, errors.New("host.user must not be root or in its group; list what needs root under host.actions")
	}
	return m, nil
}

func lookUpAccount(name string, moreGroups []string) (a account, err error) {
	found, err := user.Lookup(name)
	if err != nil {
		return a, err
	}
	ids, err := found.GroupIds()
	if err != nil {
		return a, err
	}
	for _, name := range moreGroups {
		group, err := user.LookupGroup(name)
		if err != nil {
			return a, err
		}
		ids = append(ids, group.Gid)
	}
	number := func(id string) int {
		n, _ := strconv.Atoi(id) // what is no number counts as root, and is refused
		return n
	}
	a = account{name: found.Username, uid: number(found.Uid), gid: number(found.Gid)}
	for _, id := range append(ids, found.Gid) {
		a.groups = append(a.groups, uint32(number(id)))
	}
	return a, nil
}

// Find resolves and hashes a program. A privileged one may be any absolute path. Any other must be in the path.
func (m *Machine) Find(program string, privileged bool) (Binary, error) {
	dirs, name := m.options.Path, program
	if strings.Contains(program, "/") {
		dirs, name = []string{filepath.Dir(program)}, filepath.Base(program)
		if !filepath.IsAbs(program) || !privileged && !slices.Contains(m.options.Path, dirs[0]) {
			dirs = nil
		}
	}
	for _, dir := range dirs {
		path, err := filepath.EvalSymlinks(filepath.Join(dir, name))
		if info, _ := os.Stat(path); err != nil || info == nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		realDir, err := filepath.EvalSymlinks(dir)
		if err := cmp.Or(err, m.checkOwners(realDir), m.checkOwners(path)); err != nil {
			return Binary{}, err
		}
		sum, err := hashFile(path)
		return Binary{Path: path, SHA256: sum, User: m.accountFor(privileged).name}, err
	}
	return Binary{}, fmt.Errorf("%.80q is not installed in the worker's host.path", program)
}

func (m *Machine) accountFor(privileged bool) account {
	if privileged {
		return m.self
	}
	return m.confined
}

// checkOwners refuses a path that another user could swap between its hashing and its start.
func (m *Machine) checkOwners(path string) error {
	for ; ; path = filepath.Dir(path) {
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		owner, open := int(info.Sys().(*syscall.Stat_t).Uid), info.Mode()&0o002 != 0 && (!info.IsDir() || info.Mode()&os.ModeSticky == 0)
		if owner != 0 && owner != m.self.uid || open {
			return fmt.Errorf("%s can be changed by users other than root and the worker's, so nothing there runs on the host", path)
		}
		if path == "/" {
			return nil
		}
	}
}

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}
