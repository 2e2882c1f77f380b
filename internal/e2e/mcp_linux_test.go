package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// nodeProject returns a folder of the source tree in which module is installed.
func nodeProject(t *testing.T, folder, module string) string {
	t.Helper()
	testenv.Need(t, "node")
	dir := filepath.Join(stacktest.Root(t), folder)
	if _, err := os.Stat(filepath.Join(dir, "node_modules", module)); err != nil {
		testenv.Unavailable(t, module+" is not installed; run `npm --prefix "+folder+" install`")
	}
	return dir
}

// checkMCP runs checks/mcp.ts, which leaves a background job for the session's end to stop.
func checkMCP(t *testing.T, s *stacktest.Stack, protocol string, overHTTP bool) {
	args := []string{filepath.Join(nodeProject(t, "checks", "@modelcontextprotocol/client"), "mcp.ts"), stacktest.Program(t, "sluice"), protocol}
	if overHTTP {
		args = append(args, httpURL(t, s)+"/mcp", keyring.Keyring{State: s.State}.TokenPath(keyring.DefaultAgent), filepath.Base(s.Workspace))
	}
	left := strings.TrimSpace(stacktest.Succeed(t, s.Exec("node", args...)))
	s.AwaitStatus(left, wire.StatusCancelled)
}

func TestMCPStartsAStackAndAnotherWhenThatHasGone(t *testing.T) {
	t.Parallel()
	s := stacktest.New(t, stacktest.Options{})
	s.Write("sub/here", "found\n")
	s.Up()
	cmd := s.Command("mcp", "sub")
	input, err := cmd.StdinPipe()
	stacktest.Must(t, err)
	server := stacktest.Launch(t, cmd, "")
	send := func(line, awaited string) {
		_, err := input.Write([]byte(`{"jsonrpc": "2.0", ` + line + "}\n"))
		stacktest.Must(t, err)
		server.Await(awaited)
	}
	send(`"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}`, "serverInfo")
	s.Stop(syscall.SIGTERM)
	send(`"id": 2, "method": "tools/call", "params": {"name": "read_file", "arguments": {"path": "here"}}`, `"id":2`)
	holds(t, server.Output(), `"text":"found\n"`)
	stacktest.Must(t, input.Close())
	equal(t, server.Wait(), 0)
	s.Up() // takes over from the stack that was started on demand, so that none is left
	equal(t, s.Sluice("session", "list", "--json"), "")
}
