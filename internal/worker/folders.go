//go:build linux

package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/statefile"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

const savedFormat = 1

// saved is workspaces.json: the workspaces that were added while the worker ran.
type saved struct {
	Version    int                  `json:"v"`
	Workspaces []registry.Workspace `json:"workspaces"`
}

// folders is the set of workspaces that a worker serves. The one named "" is the scratch folder.
type folders struct {
	worker *Worker

	// changing is held while the set changes, which can be slow, and guards added.
	changing sync.Mutex
	added    []registry.Workspace

	mu   sync.Mutex
	open map[string]*folder
}

func (fs *folders) savedPath() string { return filepath.Join(fs.worker.Dir, "workspaces.json") }

// configured reports whether the config file sets a workspace of that name.
func (fs *folders) configured(name string) bool {
	return slices.ContainsFunc(fs.worker.Config.Worker.Workspaces, func(w config.Workspace) bool { return w.Name == name })
}

func (fs *folders) load(ctx context.Context) error {
	scratch := registry.Workspace{Path: filepath.Join(fs.worker.Dir, "scratch")}
	if err := os.MkdirAll(scratch.Path, 0o700); err != nil {
		return err
	}
	if _, err := fs.serve(ctx, scratch); err != nil {
		return err
	}
	for _, w := range fs.worker.Config.Worker.Workspaces {
		path, err := fs.vet(w.Path)
		if err == nil {
			_, err = fs.serve(ctx, registry.Workspace{Name: w.Name, Path: path, Agents: orDefaultAgent(w.Agents)})
		}
		if err != nil {
			return fmt.Errorf("workspace %s: %w", w.Name, err)
		}
	}
	var stored saved
	data, err := os.ReadFile(fs.savedPath())
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err = cmp.Or(err, json.Unmarshal(data, &stored)); err != nil {
		return fmt.Errorf("%s: %w", fs.savedPath(), err)
	}
	if stored.Version > savedFormat {
		return fmt.Errorf("%s has format %d, from a newer Sluice; upgrade this one", fs.savedPath(), stored.Version)
	}
	fs.added = slices.DeleteFunc(stored.Workspaces, func(w registry.Workspace) bool { return fs.configured(w.Name) })
	for _, w := range fs.added {
		if _, err := fs.serve(ctx, w); err != nil {
			fs.worker.Log.Warn("not serving a workspace until it can be opened", "workspace", w.Name, "error", err)
		}
	}
	return nil
}

// retry opens the added workspaces that could not be opened before, as on a disk that was full
// or not yet mounted. A commit that a crash cut short may be waiting in one.
func (fs *folders) retry(ctx context.Context) {
	if !fs.changing.TryLock() {
		return
	}
	defer fs.changing.Unlock()
	for _, w := range fs.added {
		if fs.get(w.Name) == nil {
			if _, err := fs.serve(ctx, w); err == nil {
				fs.worker.beat()
				fs.worker.Log.Info("serving a workspace again", "workspace", w.Name)
			}
		}
	}
}

func orDefaultAgent(agents []string) []string {
	if len(agents) == 0 {
		return []string{keyring.DefaultAgent}
	}
	return agents
}

// Forbidden reports whether a folder is, or holds, the home folder.
func Forbidden(path string) bool {
	home, _ := os.UserHomeDir()
	home, _ = filepath.EvalSymlinks(home)
	path, _ = filepath.EvalSymlinks(path)
	return path == "/" || pathtree.Within(path, home)
}

// vet resolves a folder's path, and refuses one that must not be a workspace.
func (fs *folders) vet(path string) (string, error) {
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("%q is not an absolute path", path)
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	if Forbidden(path) {
		return "", fmt.Errorf("%s cannot be a workspace, since that would hand agents the whole home folder; use a project's folder", path)
	}
	for _, private := range fs.worker.Private {
		if pathtree.Within(private, path) {
			return "", fmt.Errorf("%s cannot be a workspace, since it lies in Sluice's own state", path)
		}
	}
	return path, nil
}

func pathDigest(path string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(path))) }

func (fs *folders) serve(ctx context.Context, entry registry.Workspace) (*folder, error) {
	f, err := openFolder(ctx, fs.worker, entry)
	if err != nil {
		return nil, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.open[entry.Name] = f
	return f, nil
}

func (fs *folders) get(name string) *folder {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.open[name]
}

// list returns the named workspaces.
func (fs *folders) list() []*folder {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var named []*folder
	for _, name := range slices.Sorted(maps.Keys(fs.open)) {
		if name != "" {
			named = append(named, fs.open[name])
		}
	}
	return named
}

// use returns a workspace that stays open until its release. One whose folder has been deleted
// and made again is opened anew.
func (fs *folders) use(ctx context.Context, name string) (*folder, error) {
	if f := fs.get(name); f != nil && f.inPlace() && f.acquire() {
		return f, nil
	}
	fs.changing.Lock()
	defer fs.changing.Unlock()
	f := fs.get(name)
	if f == nil {
		return nil, fmt.Errorf("worker %s no longer serves workspace %s", fs.worker.name, name)
	}
	if f.inPlace() && f.acquire() {
		return f, nil
	}
	if err := f.retire(); err != nil {
		return nil, err
	}
	f, err := fs.serve(ctx, f.entry())
	if err != nil {
		return nil, fmt.Errorf("workspace %s: %w", name, err)
	}
	f.acquire()
	return f, nil
}

func (fs *folders) add(ctx context.Context, _ string, order workorder.AddWorkspace) (registry.Workspace, error) {
	entry, err := fs.addLocking(ctx, order)
	if err != nil {
		return entry, rpc.Errorf(wire.ErrorBadRequest, "%v", err)
	}
	return entry, fs.worker.heartbeat(ctx)
}

func (fs *folders) addLocking(ctx context.Context, order workorder.AddWorkspace) (entry registry.Workspace, err error) {
	fs.changing.Lock()
	defer fs.changing.Unlock()
	agents := orDefaultAgent(order.Agents)
	for _, agent := range agents {
		if agent != registry.AnyAgent {
			err = cmp.Or(err, wire.CheckName("agent name", agent))
		}
	}
	path, unfit := fs.vet(order.Path)
	if err := cmp.Or(err, unfit); err != nil {
		return entry, err
	}
	known := slices.Clone(fs.added)
	for _, f := range fs.list() {
		known = append(known, f.entry())
	}
	taken := func(name string) bool {
		return slices.ContainsFunc(known, func(w registry.Workspace) bool { return w.Name == name })
	}
	if at := slices.IndexFunc(known, func(w registry.Workspace) bool { return w.Path == path }); at >= 0 {
		if entry = known[at]; order.Name != "" && order.Name != entry.Name {
			return entry, fmt.Errorf("%s is already the workspace %s", path, entry.Name)
		}
	} else {
		entry = registry.Workspace{Name: cmp.Or(order.Name, nameFor(path)), Path: path, Automatic: true}
		if order.Name == "" && taken(entry.Name) {
			entry.Name += "-" + pathDigest(path)[:6]
		}
		if err := wire.CheckName("workspace name", entry.Name); err != nil || taken(entry.Name) {
			return entry, cmp.Or(err, fmt.Errorf("the name %s belongs to another folder", entry.Name))
		}
	}
	if fs.configured(entry.Name) && order.Automatic {
		return entry, nil
	}
	if fs.configured(entry.Name) {
		return entry, fmt.Errorf("workspace %s is set in the config file; change it there", entry.Name)
	}
	if entry.Automatic || !order.Automatic {
		entry.Agents = slices.Compact(slices.Sorted(slices.Values(slices.Concat(entry.Agents, agents))))
		entry.Automatic = order.Automatic
	}
	if f := fs.get(entry.Name); f != nil {
		f.setEntry(entry)
	} else if _, err := fs.serve(ctx, entry); err != nil {
		return entry, err
	}
	return entry, fs.save(entry.Name, entry)
}

// nameFor makes a workspace name from a folder's own.
func nameFor(path string) string {
	name := strings.Map(func(r rune) rune {
		if wire.ValidName(string(r)) {
			return r
		}
		return '-'
	}, filepath.Base(path))
	return cmp.Or(strings.Trim(name[:min(len(name), 40)], "-"), "workspace")
}

// save replaces the added workspace called name with the entries given.
func (fs *folders) save(name string, entries ...registry.Workspace) error {
	fs.added = append(slices.DeleteFunc(fs.added, func(w registry.Workspace) bool { return w.Name == name }), entries...)
	data, err := json.Marshal(saved{Version: savedFormat, Workspaces: fs.added})
	if err != nil {
		return err
	}
	return statefile.Write(fs.savedPath(), data)
}

// remove keeps the undo history, which is found again if the folder is added again.
func (fs *folders) remove(ctx context.Context, _ string, order workorder.RemoveWorkspace) (registry.Workspace, error) {
	fs.changing.Lock()
	defer fs.changing.Unlock()
	at := slices.IndexFunc(fs.added, func(w registry.Workspace) bool { return w.Name == order.Name })
	if at < 0 {
		return registry.Workspace{}, rpc.Errorf(wire.ErrorNotFound, "no workspace %.64q was added to worker %s; one from the config file is changed there", order.Name, fs.worker.name)
	}
	entry, f := fs.added[at], fs.get(order.Name)
	var kept []registry.Workspace
	if len(order.Agents) > 0 {
		entry.Agents = slices.DeleteFunc(slices.Clone(entry.Agents), func(a string) bool { return slices.Contains(order.Agents, a) })
		entry.Automatic = false
		kept = append(kept, entry)
	}
	if f != nil && kept != nil {
		f.setEntry(entry)
	} else if f != nil {
		if err := f.retire(); err != nil {
			return entry, err
		}
		fs.mu.Lock()
		delete(fs.open, order.Name)
		fs.mu.Unlock()
	}
	return entry, errors.Join(fs.save(order.Name, kept...), fs.worker.heartbeat(ctx))
}

func (fs *folders) close() {
	for _, f := range fs.open {
		_ = f.retire() // every user has finished by now
	}
}
