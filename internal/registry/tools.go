package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/tool"
)

// The pieces of tools' files lie under their SHA-256, where no table mirrors them.
const toolPartPrefix = "tool-part."

// InstallTools makes these the tools that have a manifest, on every service.
func (r *Registry) InstallTools(ctx context.Context, manifests []tool.Manifest) error {
	before, inUse := r.Tools.Values(), map[string]bool{}
	for _, m := range manifests {
		old, _ := r.Tools.Get(m.Name)
		for name, data := range m.Content {
			if inUse[name] = true; slices.Contains(old.Parts(), name) {
				continue
			}
			if _, err := r.control.Put(ctx, toolPartPrefix+name, data); err != nil {
				return fmt.Errorf("store the files of tool %s: %w", m.Name, err)
			}
		}
		if old.Digest != m.Digest {
			if err := r.Tools.Put(ctx, m.Name, m.Definition); err != nil {
				return err
			}
		}
	}
	for _, old := range before {
		if old.Provider == "" && !slices.ContainsFunc(manifests, func(m tool.Manifest) bool { return m.Name == old.Name }) {
			if err := r.Tools.Delete(ctx, old.Name); err != nil {
				return err
			}
		}
		for _, name := range slices.DeleteFunc(old.Parts(), func(name string) bool { return inUse[name] }) {
			if err := r.control.Delete(ctx, toolPartPrefix+name); err != nil {
				return err
			}
		}
	}
	return nil
}

// ToolPart returns exactly the piece of a tool's file that has this name.
func (r *Registry) ToolPart(ctx context.Context, name string) ([]byte, error) {
	entry, err := r.control.Get(ctx, toolPartPrefix+name)
	if errors.Is(err, jetstream.ErrKeyNotFound) || err == nil && !tool.IsPart(name, entry.Value()) {
		return nil, errors.New("the tool has been changed or removed since the call was judged; call it again")
	}
	if err != nil {
		return nil, err
	}
	return entry.Value(), nil
}
