package client

import (
	"context"

	"github.com/sluice/sluice/wire"
)

// Tools lists what the agent's role may call.
func (c *Client) Tools(ctx context.Context) ([]wire.Tool, error) {
	reply, err := c.call[wire.ToolsReply](ctx, wire.VerbTools, struct{}{})
	return reply.Tools, err
}
