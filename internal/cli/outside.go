package cli

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

// outside is what a job did beyond its sandbox.
type outside struct {
	Dialled     []string            `json:"dialled,omitempty"`
	Connections []ledger.Connection `json:"connections,omitempty"`
	Binaries    []host.Binary       `json:"binaries,omitempty"`
}

func outsideOf(last ledger.Event) outside {
	o := outside{Dialled: last.Dialled, Binaries: last.Binaries}
	if last.Outcome != nil {
		o.Connections = last.Outcome.Connections
	}
	return o
}

func (o outside) print(w io.Writer) {
	var connections, binaries strings.Builder
	for _, c := range o.Connections {
		verdict := fmt.Sprintf("%d refused", c.Count)
		if c.Allowed {
			verdict = fmt.Sprintf("%d allowed, %d bytes sent, %d received", c.Count, c.BytesSent, c.BytesReceived)
		}
		fmt.Fprintf(&connections, "%s: %s", net.JoinHostPort(c.Host, strconv.Itoa(c.Port)), verdict)
		for _, detail := range [][2]string{{"address ", c.Address}, {"credential ", c.Credential}, {"", c.Reason}} {
			if detail[1] != "" {
				connections.WriteString("; " + detail[0] + detail[1])
			}
		}
		connections.WriteString("\n")
	}
	for _, binary := range o.Binaries {
		fmt.Fprintf(&binaries, "%s as %s, SHA-256 %s\n", binary.Path, binary.User, binary.SHA256)
	}
	if printBlock(w, "connections", connections.String()); o.Connections == nil {
		printBlock(w, "dialled", strings.Join(o.Dialled, "\n"))
	}
	printBlock(w, "ran on the host", binaries.String())
}

// printHostOutput prints all that a job's programs on the host wrote, before any filter.
func (g *globals) printHostOutput(cmd *cobra.Command, id string) error {
	streams := map[wire.Stream]io.Writer{wire.Stdout: cmd.OutOrStdout(), wire.Stderr: cmd.ErrOrStderr()}
	query := ops.HostOutputQuery{Agent: g.agent, ID: id}
	for {
		part, err := g.call(cmd.Context(), ops.HostOutput, query)
		if err != nil || len(part.Frames) == 0 {
			return err
		}
		for _, frame := range part.Frames {
			if g.json {
				err = g.printJSON(cmd, frame)
			} else {
				_, err = io.WriteString(streams[frame.Stream], textsafe.Block(string(frame.Data())))
			}
			if err != nil {
				return err
			}
		}
		query.After = part.Position
	}
}
