//go:build !linux

package stack

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/config"
)

// Reach fails, since only Linux can run a stack.
func Reach(context.Context, *config.Config) (Info, error) {
	return Info{}, errors.New("sandboxes need Linux; set nats.context or nats.url to reach a Sluice that runs elsewhere")
}
