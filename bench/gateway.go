//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("gateway", frontDoors)

const (
	echoIntent = `{"command":"echo hi"}`
	echoCall   = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"execute_command","arguments":` + echoIntent +
		`,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
)

// frontDoors times each way in beside the same intent over NATS. Every client keeps its connection.
func frontDoors(b *bench) {
	s := stacktest.Start(b, stacktest.Options{})
	var info struct {
		HTTP string `json:"http"`
	}
	stacktest.Must(b, json.Unmarshal([]byte(s.Read("../state/stack.json")), &info))
	header := http.Header{"Authorization": {"Bearer " + keyring.Keyring{State: s.State}.Token(keyring.DefaultAgent)}}
	mcpHeader := header.Clone()
	for name, value := range map[string]string{
		"Content-Type": "application/json", "Accept": "application/json, text/event-stream",
		"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "execute_command",
	} {
		mcpHeader.Set(name, value)
	}
	call := wire.Intent{Tool: "execute_command", Arguments: jsontext.Value(echoIntent)}
	inSession := call
	inSession.Session = "bench"

	times := race(300, refill,
		job(s, wire.Intent{Command: "echo hi"}), overHTTP(b, info.HTTP+"/v1/run", header, echoIntent), overSocket(b, info.HTTP+"/v1/ws", header),
		job(s, call), overHTTP(b, info.HTTP+"/mcp", mcpHeader, echoCall),
		job(s, inSession), overStdio(b, s))
	b.atMost("echo hi over HTTP", times[1].median(), "NATS", times[0].median(), 1.3)
	b.atMost("echo hi over WebSocket", times[2].median(), "NATS", times[0].median(), 1.3)
	b.atMost("echo hi over MCP on HTTP", times[4].median(), "the same tool call over NATS", times[3].median(), 1.3)
	b.atMost("echo hi over MCP on stdio", times[6].median(), "the same tool call in a session over NATS", times[5].median(), 1.3)
}

// expectEcho decodes a reply, as any client must, and checks that it has the output.
func expectEcho(b *bench, reply []byte, err error) {
	stacktest.Must(b, err)
	var value any
	if err := json.Unmarshal(reply[max(0, bytes.IndexByte(reply, '{')):], &value); err != nil || !bytes.Contains(reply, []byte(`"hi\n"`)) {
		b.Fatalf("got %s", reply)
	}
}

func overHTTP(b *bench, url string, header http.Header, body string) func() {
	return func() {
		request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
		stacktest.Must(b, err)
		request.Header = header
		response, err := http.DefaultClient.Do(request)
		stacktest.Must(b, err)
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		expectEcho(b, reply, err)
	}
}

func overSocket(b *bench, url string, header http.Header) func() {
	ctx := context.Background()
	conn, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPHeader: header})
	stacktest.Must(b, err)
	b.Cleanup(func() { _ = conn.CloseNow() })
	return func() {
		var reply []byte
		err := conn.Write(ctx, websocket.MessageText, []byte(`{"verb":"run","intent":`+echoIntent+`}`))
		for err == nil && !bytes.Contains(reply, []byte(`"type":"result"`)) && !bytes.Contains(reply, []byte(`"error"`)) {
			_, reply, err = conn.Read(ctx)
		}
		expectEcho(b, reply, err)
	}
}

func overStdio(b *bench, s *stacktest.Stack) func() {
	cmd := s.Command("mcp")
	input, err := cmd.StdinPipe()
	stacktest.Must(b, err)
	output, err := cmd.StdoutPipe()
	stacktest.Must(b, err)
	stacktest.Must(b, cmd.Start())
	b.Cleanup(func() {
		input.Close()
		stacktest.Must(b, cmd.Wait())
	})
	lines := bufio.NewReader(output)
	return func() {
		_, err := io.WriteString(input, echoCall+"\n")
		stacktest.Must(b, err)
		reply, err := lines.ReadBytes('\n')
		expectEcho(b, reply, err)
	}
}
