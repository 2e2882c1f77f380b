package gateway

import (
	"encoding/json/jsontext"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
)

func TestLimitsAreForEachAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nap := func(_ http.ResponseWriter, r *http.Request, _ *client.Client) error {
			time.Sleep(time.Duration(len(body(r))) * time.Second)
			return nil
		}
		mux, path := http.NewServeMux(), "/nap"
		Mount(mux, Options{
			Conn: new(nats.Conn), Authenticate: func(token string) (string, bool) { return token, true }, Rate: 3, Concurrency: 1,
			Extra: map[string]Handler{"POST /nap": nap, cancelRoute: nap},
		})
		expect := func(agent, nap string, status int, cause string) {
			r, w := httptest.NewRequest("POST", path, io.MultiReader(strings.NewReader(nap))), httptest.NewRecorder()
			r.Header.Set("Authorization", "bearer "+agent)
			if mux.ServeHTTP(w, r); w.Code != status || !strings.Contains(w.Body.String(), cause) {
				t.Errorf("%s got %d, not %d: %s", agent, w.Code, status, w.Body)
			}
		}
		for range 3 {
			expect("a", "", 200, "")
		}
		expect("a", "", 429, "http.rate")
		expect("b", strings.Repeat("z", maxBodyBytes+1), 413, "1 MiB")
		time.Sleep(time.Second)
		go expect("a", "z", 200, "")
		synctest.Wait()
		expect("a", "", 429, "http.concurrency")
		path = "/v1/jobs/a/cancel"
		expect("a", "", 200, "")
		expect("a", "", 429, "http.rate")
		path = "/nap"
		expect("b", "zz", 200, "")
		expect("a", "", 200, "")
	})
}

func TestMCPCancelsWithoutRoom(t *testing.T) {
	mux := http.NewServeMux()
	echo := func(w http.ResponseWriter, r *http.Request, _ *client.Client) error {
		_, err := io.Copy(w, r.Body)
		return err
	}
	Mount(mux, Options{
		Conn: new(nats.Conn), Authenticate: func(string) (string, bool) { return "a", true }, Rate: 100, Concurrency: 0,
		Extra: map[string]Handler{mcpRoute: echo},
	})
	for message, admitted := range map[string]bool{
		`{"method": "notifications/cancelled", "params": {"requestId": 1}}`: true,
		`{"method": "tools/call", "params": {"name": "cancel_job"}}`:        true,
		`{"method": "tools/call", "params": {"name": "execute_command"}}`:   false,
		`[{"method": "notifications/cancelled"}]`:                           false,
	} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest("POST", "/mcp", strings.NewReader(message)))
		if admitted && w.Body.String() != message || !admitted && w.Code != http.StatusTooManyRequests {
			t.Errorf("%s got %d: %s", message, w.Code, w.Body)
		}
	}
}

func TestArgumentsReachTheToolUnchanged(t *testing.T) {
	for arguments, want := range map[string]string{
		``:                        `{} `,
		`null`:                    `{} `,
		`{"sluice_session": "s"}`: `{} s`,
		`{"n":12345678901234567890,"sluice_session":"s","session":"é"}`: `{"n":12345678901234567890,"session":"é"} s`,
	} {
		in, err := Origin{}.intent(&mcp.CallToolParamsRaw{Name: "t", Arguments: jsontext.Value(arguments)})
		if got := string(in.Arguments) + " " + in.Session; err != nil || got != want {
			t.Errorf("%s gave %s, %v", arguments, got, err)
		}
	}
}
