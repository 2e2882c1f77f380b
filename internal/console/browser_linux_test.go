package console_test

import (
	"bufio"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
)

type object = map[string]any

// browser drives one tab of Chromium by the DevTools protocol, over a pipe.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *os.File
	reader   *bufio.Reader
	session  string
	lastID   int
	// faults are the script errors, dialogs and violations of the content policy so far.
	faults []string
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	program := "chromium-headless-shell" // the same engine, without the cost of a window's furniture
	if _, err := exec.LookPath(program); err != nil {
		program = "chromium"
	}
	testenv.Need(t, program)
	theirCommands, commands, err := os.Pipe()
	stacktest.Must(t, err)
	answers, theirAnswers, err := os.Pipe()
	stacktest.Must(t, err)
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+stacktest.TempDir(t),
		"--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirCommands, theirAnswers}, &syscall.SysProcAttr{Setpgid: true}
	stacktest.Must(t, cmd.Start())
	theirCommands.Close()
	theirAnswers.Close()
	b := &browser{t: t, commands: commands, answers: answers, reader: bufio.NewReader(answers)}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have crashed
		_ = cmd.Wait()
		commands.Close()
		answers.Close()
		if len(b.faults) > 0 {
			t.Errorf("the browser reported:\n%s", strings.Join(b.faults, "\n"))
		}
	})
	target := b.call[struct{ TargetID string }]("Target.createTarget", object{"url": "about:blank"})
	b.session = b.call[struct{ SessionID string }]("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		b.call[object](domain+".enable", nil)
	}
	b.call[object]("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	b.emulate(1280, 800, "light")
	return b
}

func (b *browser) try[Reply any](method string, params object) (reply Reply, err error) {
	b.t.Helper()
	b.lastID++
	request := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	data, err := json.Marshal(request)
	stacktest.Must(b.t, err)
	_, err = b.commands.Write(append(data, 0))
	stacktest.Must(b.t, err)
	stacktest.Must(b.t, b.answers.SetReadDeadline(time.Now().Add(90*time.Second)))
	for {
		data, err := b.reader.ReadBytes(0)
		stacktest.Must(b.t, err)
		var message struct {
			ID                    int
			Method                string
			Params, Result, Error jsontext.Value
		}
		stacktest.Must(b.t, json.Unmarshal(data[:len(data)-1], &message, json.MatchCaseInsensitiveNames(true)))
		violation := message.Method == "Log.entryAdded" && strings.Contains(string(message.Params), `"source":"security"`)
		switch {
		case violation, message.Method == "Runtime.exceptionThrown", message.Method == "Page.javascriptDialogOpening":
			b.faults = append(b.faults, string(data))
		case message.ID == b.lastID && message.Error != nil:
			return reply, fmt.Errorf("%s: %s", method, message.Error)
		case message.ID == b.lastID:
			return reply, json.Unmarshal(message.Result, &reply, json.MatchCaseInsensitiveNames(true))
		}
	}
}

func (b *browser) call[Reply any](method string, params object) Reply {
	b.t.Helper()
	reply, err := b.try[Reply](method, params)
	stacktest.Must(b.t, err)
	return reply
}

// eval returns the zero value if the script throws, or the page goes away under it.
func (b *browser) eval[Value any](format string, args ...any) Value {
	b.t.Helper()
	reply, _ := b.try[struct{ Result struct{ Value Value } }]("Runtime.evaluate", object{"expression": fmt.Sprintf(format, args...), "returnByValue": true})
	return reply.Result.Value
}

// await waits until a script gives true on a page that has loaded.
func (b *browser) await(format string, args ...any) {
	b.t.Helper()
	script := fmt.Sprintf(format, args...)
	for deadline := time.Now().Add(45 * time.Second); !b.eval[bool](`document.readyState == "complete" && !!(%s)`, script); time.Sleep(60 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s on %s", script, b.eval[string](`location + "\n" + document.body.innerText`))
		}
	}
}

func (b *browser) awaitText(selector, text string) {
	b.t.Helper()
	b.await(`document.querySelector(%q).innerText.includes(%q)`, selector, text)
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.eval[string](`document.querySelector(%q).innerText`, selector)
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.eval[bool](`window.left = true`)
	b.call[object]("Page.navigate", object{"url": url})
	b.await(`!window.left`)
}

// click presses the mouse on an element, which must be enabled and on top.
func (b *browser) click(selector string) {
	b.t.Helper()
	b.await(`(e => {
		e.scrollIntoView({block: "center"})
		const box = e.getBoundingClientRect()
		window.point = [box.x + box.width / 2, box.y + box.height / 2]
		return !e.disabled && e.contains(document.elementFromPoint(...point))
	})(document.querySelector(%q))`, selector)
	point := b.eval[[2]float64](`point`)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call[object]("Input.dispatchMouseEvent", object{"type": kind, "x": point[0], "y": point[1], "button": "left", "clickCount": 1})
	}
}

// press types keys. A carriage return is Enter.
func (b *browser) press(keys string) {
	b.t.Helper()
	for key := range strings.SplitSeq(keys, "") {
		event := object{"type": "keyDown", "key": key, "text": key}
		if name, named := map[string]string{"\r": "Enter", "\t": "Tab"}[key]; named {
			event["key"], event["windowsVirtualKeyCode"] = name, key[0]
		}
		b.call[object]("Input.dispatchKeyEvent", event)
		event["type"] = "keyUp"
		b.call[object]("Input.dispatchKeyEvent", event)
	}
}

func (b *browser) emulate(width, height int, scheme string) {
	b.t.Helper()
	b.call[object]("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.call[object]("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

// photograph saves a screenshot, if the test was run with -artifacts.
func (b *browser) photograph(name string) {
	b.t.Helper()
	if flag.Lookup("test.artifacts").Value.String() == "true" {
		shot := b.call[struct{ Data []byte }]("Page.captureScreenshot", nil)
		stacktest.Must(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), shot.Data, 0o644))
	}
}
