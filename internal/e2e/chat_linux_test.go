package e2e

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/chat/chattest"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

const modelKey = "quietly-kept-model-key"

// A chatRoom is one subtest's workspace and session. The session's id, as a variable in the system
// prompt, picks the model's script.
type chatRoom struct {
	*stacktest.Stack
	webAgent
	name    string
	scripts *sync.Map

	mu       sync.Mutex
	requests []chattest.Request
}

func (r *chatRoom) script(script func(chattest.Request) chattest.Answer) {
	r.scripts.Store(r.name, func(request chattest.Request) chattest.Answer {
		r.mu.Lock()
		r.requests = append(r.requests, request)
		r.mu.Unlock()
		return script(request)
	})
}

// play has the model give this answer to each message, and then repeat the results.
func (r *chatRoom) play(answer chattest.Answer) {
	r.script(func(request chattest.Request) chattest.Answer {
		if results := request.Results(); results != nil {
			return chattest.Say("got: ", strings.Join(results, "|"))
		}
		return answer
	})
}

func (r *chatRoom) heard() []chattest.Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

func (r *chatRoom) body(message string) string {
	return fmt.Sprintf(`{"session_id": %q, "message": %q}`, r.name, message)
}

func (r *chatRoom) say(message string) chat.Reply {
	r.t.Helper()
	return decode[chat.Reply](r.t, r.ask(http.StatusOK, "POST /chat", r.body(message)))
}

func commandCall(text string) string { return `{"command": ` + chattest.Quote(text) + `}` }

func TestChat(t *testing.T) {
	t.Parallel()
	var scripts sync.Map
	model := chattest.Start(t, func(request chattest.Request) chattest.Answer {
		_, name, _ := strings.Cut(request.Messages[0].Content, `{"room":"`)
		name, _, _ = strings.Cut(name, `"`)
		if script, ok := scripts.Load(name); ok {
			return script.(func(chattest.Request) chattest.Answer)(request)
		}
		if results := request.Results(); results != nil {
			return chattest.Say(request.Header.Get("Authorization")[:len("Bearer q")], "|", results[0])
		}
		return chattest.Call("execute_command", commandCall("ls; cat key | wc -c; cat copy"))
	})
	options, _ := stacktest.ExampleTools(t)
	options.Config += fmt.Sprintf("chat: {url: %q, model: scripted, api_key_file: project/key}\nhttp: {rate: 1000}\n", model.URL)
	options.Policy += "  - {name: ask-first, decision: approve, reason: the test wants to be asked, match: {programs: [rev]}}\n" +
		"agents: {meeting: {provides: [meet]}}\n"
	shared := stacktest.New(t, options)
	shared.Write("key", modelKey+"\n")
	shared.Write("copy", modelKey+"\n")
	shared.Up()

	t.Run("the printed line, and the key", func(t *testing.T) {
		t.Parallel()
		testenv.Need(t, "curl")
		_, line, _ := strings.Cut(shared.Output(), "\ncurl ")
		line, _, _ = strings.Cut(line, "\n")
		reply := decode[chat.Reply](t, stacktest.Succeed(t, shared.Exec("bash", "-c", "curl --noproxy '*' "+line)))
		holds(t, reply.Reply, "Bearer q|copy\nkey\n0\n[redacted:")
		lacks(t, shared.Output(), modelKey)
	})
	for name, check := range map[string]func(*testing.T, *chatRoom){
		"weather":    checkWeatherDecidesAReminder,
		"mistakes":   checkMistakesGoBackToTheModel,
		"parallel":   checkCallsInParallel,
		"endless":    checkAnEndlessModelIsStopped,
		"history":    checkChatHistory,
		"approval":   checkChatApproval,
		"hanging up": checkHangingUpCancels,
		"interrupt":  checkInterruptAtAQuestion,
		"terminal":   checkChatInATerminal,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := shared.AddWorkspace(t)
			room := &chatRoom{Stack: s, webAgent: newWebAgent(t, s, keyring.DefaultAgent), name: filepath.Base(s.Workspace), scripts: &scripts}
			c := s.Client(keyring.DefaultAgent)
			_, err := c.OpenSession(s.Context(), wire.OpenRequest{Session: room.name})
			stacktest.Must(t, err)
			_, err = c.SetNotes(s.Context(), wire.NotesRequest{
				Session: room.name, Variables: map[string]*string{"room": &room.name}, Preferences: map[string]*string{"units": new("metric")},
			})
			stacktest.Must(t, err)
			check(t, room)
		})
	}
}

func checkWeatherDecidesAReminder(t *testing.T, r *chatRoom) {
	testenv.Need(t, "node")
	r.script(func(request chattest.Request) chattest.Answer {
		switch last := request.Last(); {
		case last.Role == "user":
			_, city, _ := strings.CutLast(last.Content, " ")
			return chattest.Call("weather", `{"city": "`+city+`"}`)
		case strings.Contains(last.Content, `"rain"`):
			return chattest.Call("reminder", `{"text": "take an umbrella", "in_minutes": "30"}`)
		default:
			return chattest.Say(last.Content)
		}
	})
	dry := r.say("Remind me of my umbrella if it rains in Lisbon")
	holds(t, dry.Reply, "24.5")
	equal(t, r.Read(".reminders.json"), stacktest.Absent)
	wet := r.say("And in Bergen")
	holds(t, r.Read(".reminders.json"), "take an umbrella")
	equal(t, fmt.Sprintln(wet.Session, len(dry.Jobs), len(wet.Jobs)), r.name+" 1 2\n")
	log := r.Sluice("log", "--json", "--session", r.name)
	equal(t, strings.Count(log, `"turn":"`+wet.Turn+`"`), 2)
	equal(t, strings.Count(log, `"turn":"`+dry.Turn+`"`), 1)
	holds(t, r.heard()[0].Messages[0].Content, "Do not guess", `{"units":"metric"}`)
}

func checkMistakesGoBackToTheModel(t *testing.T, r *chatRoom) {
	r.play(chattest.Call(
		"execute_command", `{"command": "touch cut`,
		"execute_command", `{"command": "touch invented", "sudo": true}`,
		"functions.reed_file", `{}`,
		"execute_command", commandCall("sudo true"),
		"execute_command", commandCall("echo oops >&2; exit 3"),
		"write_file", `{"path": "f", "content": "in order"}`,
		"read_file", `{"path": "f"}`))
	r.say("go")
	results := r.heard()[1].Results()
	for i, want := range []string{"one JSON object", "sudo", "reed_file", "denied", "exit code 3", "added", "in order"} {
		holds(t, results[i], want)
	}
	equal(t, r.Bash("ls"), "f\n")

	r.script(func(chattest.Request) chattest.Answer {
		return chattest.Fail(http.StatusUnauthorized, "", "not "+modelKey)
	})
	holds(t, r.ask(http.StatusBadGateway, "POST /chat", r.body("again")), "not [the model's API key]")
	holds(t, readUntil(t, r.open("POST /chat", r.body("again"), acceptEvents).Body, `"upstream"`), "event: error")
	holds(t, r.ask(http.StatusBadRequest, "POST /chat", r.body(" "), acceptEvents), "empty")
}

// Each call of the tool ends only once the other has begun.
func checkCallsInParallel(t *testing.T, r *chatRoom) {
	r.Sluice("agent", "add", "meeting")
	meet := make(chan struct{})
	tool := wire.ProvidedTool{Name: "meet", Description: "Waits for another call.", Schema: []byte(`{"type": "object"}`)}
	stop, err := r.Client("meeting").Provide(r.Context(), tool, func(ctx context.Context, call wire.ToolCall) (string, error) {
		select {
		case meet <- struct{}{}:
		case <-meet:
		case <-ctx.Done():
			return "", ctx.Err()
		}
		return string(call.Arguments), nil
	})
	stacktest.Must(t, err)
	defer stop()
	r.play(chattest.Call("meet", `{"n":1}`, "meet", `{"n":2}`))
	equal(t, r.say("go").Reply, `got: {"n":1}|{"n":2}`)
}

func checkAnEndlessModelIsStopped(t *testing.T, r *chatRoom) {
	r.script(func(chattest.Request) chattest.Answer {
		return chattest.Call("execute_command", commandCall("echo >> f"))
	})
	holds(t, r.say("go").Reply, "Stopped after 8 answers")
	equal(t, len(r.heard()), 8)
	equal(t, r.heard()[6].ToolChoice+r.heard()[7].ToolChoice, "none")
	equal(t, r.Read("f"), strings.Repeat("\n", 7))
}

func checkChatHistory(t *testing.T, r *chatRoom) {
	token := "ghp_" + strings.Repeat("aB3", 12)
	signature := `{"google":{"thought_signature":"Cq8+` + token + `"}}`
	r.play(chattest.Stream("tool_calls", `{"tool_calls":[{"function":{"name":"execute_command","arguments":`+
		chattest.Quote(commandCall("mkdir sub && cd sub"))+`},"extra_content":`+signature+`}]}`))
	r.say("my token is " + token)
	r.play(chattest.Call("execute_command", commandCall("pwd")))
	holds(t, r.say("where are you?").Reply, "/sub\n")
	earlier := r.heard()[2].Messages
	holds(t, earlier[1].Content, "my token is [redacted:")
	equal(t, string(earlier[2].ToolCalls[0].Other["extra_content"]), signature)
}

func checkChatApproval(t *testing.T, r *chatRoom) {
	r.play(chattest.Call("execute_command", commandCall("rev <<< abc"), "execute_command", commandCall("touch skipped")))
	held := r.say("go")
	equal(t, held.AwaitingApproval, held.Jobs[0])
	holds(t, held.Reply, "the test wants to be asked")

	r.play(chattest.Call("execute_command", commandCall("echo behind")))
	behind := r.say("meanwhile")
	equal(t, behind.AwaitingApproval, held.AwaitingApproval)
	r.Sluice("approve", held.AwaitingApproval)
	r.AwaitStatus(behind.Jobs[0], wire.StatusCompleted)

	r.play(chattest.Call("execute_command", commandCall("rev <<< xyz")))
	events := r.open("POST /chat", r.body("approved; now another"), acceptEvents).Body
	_, id, _ := strings.CutLast(readUntil(t, events, `"awaiting_approval"`), `"job":"`)
	id, _, _ = strings.Cut(id, `"`)
	r.Sluice("reject", id, "--note", "not that one")
	holds(t, readUntil(t, events, `"reply":`), "event: result", "event: text", "event: reply", "not that one")
	messages := r.heard()[2].Messages
	equal(t, messages[3].Content+messages[8].Content, "cba\nbehind\n")
	holds(t, messages[4].Content, "Not run")
	equal(t, r.Read("skipped"), stacktest.Absent)
}

func checkHangingUpCancels(t *testing.T, r *chatRoom) {
	r.play(chattest.Call("execute_command", commandCall("touch f; echo $((6*7)); sleep 300"), "execute_command", commandCall("touch g")))
	events := r.open("POST /chat", r.body("go"), acceptEvents).Body
	_, id, _ := strings.CutLast(readUntil(t, events, `"text":"42\n"`), `"job":"`)
	id, _, _ = strings.Cut(id, `"`)
	events.Close()
	r.AwaitStatus(id, wire.StatusCancelled)

	r.play(chattest.Say("fine"))
	r.say("what happened?")
	holds(t, r.heard()[1].Messages[3].Content, "cancelled")
	equal(t, r.Bash("ls"), "")
}

func checkChatInATerminal(t *testing.T, r *chatRoom) {
	r.play(chattest.Call("execute_command", commandCall(`touch here; printf 'c\033ba\n' | rev`)))
	cmd := r.Command("chat", "--session", r.name, "--approve-here")
	cmd.Stdin, cmd.SysProcAttr = strings.NewReader("\ufeffone\r\ny\n\ntwo\nn\n"), &syscall.SysProcAttr{Setsid: true}
	shown := stacktest.Capture(t, cmd)
	holds(t, shown.Stderr, "] $ touch here", "approve? [y/N]", `ab\x1bc`, `added "here"`, "rejected")
	equal(t, strings.Count(shown.Stdout, "got: "), 2)
	lacks(t, shown.Stdout+shown.Stderr, "\x1b")
	equal(t, r.Read("here")+r.heard()[0].Last().Content, "one")

	r.play(chattest.Call("execute_command", commandCall("echo $((6*7)); sleep 300")))
	process := stacktest.Launch(t, r.Command("chat", "--session", r.name, "--json", "wait"), `"text":"42\n"`)
	equal(t, process.Stop(syscall.SIGINT), 1)
	holds(t, process.Output(), `"status":"cancelled"`, "sluice: stopped")
}

func checkInterruptAtAQuestion(t *testing.T, r *chatRoom) {
	r.play(chattest.Call("execute_command", commandCall("rev <<< abc")))
	for _, args := range [][]string{{"chat", "--session", r.name, "--approve-here", "go"}, {"run", "--approve-here", "--", "rev <<< abc"}} {
		cmd := r.Command(args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		_, err := cmd.StdinPipe() // open, and silent
		stacktest.Must(t, err)
		process := stacktest.Launch(t, cmd, "approve? [y/N]")
		process.Stop(syscall.SIGINT)
		holds(t, process.Output(), "cancelled by the agent")
	}
}
