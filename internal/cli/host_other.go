//go:build !linux

package cli

import "github.com/spf13/cobra"

func initSandbox() {}

// hostCommands is empty, since only Linux can host sandboxes.
func hostCommands(*globals) []*cobra.Command { return nil }
