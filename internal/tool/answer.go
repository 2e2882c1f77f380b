package tool

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

// answerTimeout, in seconds, is what an answer may take on top of the wait that it asks for.
const answerTimeout = wire.DefaultWait + 10

type jobArguments struct {
	Job     string  `json:"job"`
	Seq     uint64  `json:"seq"`
	Wait    float64 `json:"wait"`
	Port    int     `json:"port"`
	Line    string  `json:"line"`
	Timeout float64 `json:"timeout"`
	Text    string  `json:"text"`
	Close   bool    `json:"close"`
	Signal  string  `json:"signal"`
}

// Answer carries out a built-in tool that needs no sandbox, through a client of the calling agent's.
// The note is about the output, and no part of it.
func Answer(ctx context.Context, c *client.Client, name string, call wire.ToolCall, out io.Writer) (note string, err error) {
	var a jobArguments
	if err := json.Unmarshal(call.Arguments, &a); err != nil {
		return "", err
	}
	if a.Job = strings.TrimSpace(a.Job); a.Job == call.Job {
		return "", errors.New("a call cannot name its own job")
	}
	var result wire.Result
	switch name {
	case "diff":
		return "", c.Diff(ctx, a.Job, out)
	case "list_jobs":
		return "", listJobs(ctx, c, call, out)
	case "read_output":
		return readOutput(ctx, c, a, out)
	case "wait_for":
		return "", waitFor(ctx, c, a, out)
	case "write_input":
		result, err = c.Input(ctx, wire.InputRequest{ID: a.Job, Text: a.Text, Close: a.Close})
	case "signal_job":
		result, err = c.Signal(ctx, a.Job, a.Signal)
	case "stop_job":
		result, err = c.Cancel(ctx, a.Job)
	default:
		err = fmt.Errorf("this worker has no tool %s; an operator must upgrade it", name)
	}
	if !result.Status.Final() {
		result.Message = "" // the model had it when the job started
	}
	if err == nil {
		_, err = fmt.Fprintln(out, standing(a.Job, result.Status, result.ExitCode, result.Message))
	}
	return "", err
}

func standing(job string, status wire.Status, exitCode *int, message string) string {
	text := fmt.Sprintf("job %s is %s", job, status)
	if exitCode != nil {
		text += fmt.Sprintf(", with exit code %d", *exitCode)
	}
	return strings.TrimSuffix(text+": "+message, ": ")
}

func listJobs(ctx context.Context, c *client.Client, call wire.ToolCall, out io.Writer) error {
	jobs, err := c.Jobs(ctx, call.Session)
	if err != nil && !rpc.HasCode(err, wire.ErrorNotFound) {
		return err
	}
	var list strings.Builder
	for _, job := range jobs {
		state := string(job.Status)
		if job.Background {
			state += " (background)"
		}
		if job.ID != call.Job {
			fmt.Fprintf(&list, "%s  %s  %s\n", job.ID, state, textsafe.Visible(job.Command))
		}
	}
	if list.Len() == 0 {
		list.WriteString("no jobs are unfinished\n")
	}
	_, err = io.WriteString(out, list.String())
	return err
}

func readOutput(ctx context.Context, c *client.Client, a jobArguments, out io.Writer) (string, error) {
	page, err := c.Output(ctx, wire.OutputRequest{ID: a.Job, Seq: a.Seq, Wait: a.Wait})
	if err != nil {
		return "", err
	}
	note := standing(a.Job, page.Status, page.ExitCode, page.Message)
	if page.More {
		note += fmt.Sprintf(`; there is more output, from "seq": %d`, page.Next)
	} else if !page.Status.Final() {
		note += fmt.Sprintf(`; new output will start at "seq": %d`, page.Next)
	}
	_, err = io.WriteString(out, textsafe.Plain(page.Text))
	return note, err
}

func waitFor(ctx context.Context, c *client.Client, a jobArguments, out io.Writer) error {
	reply, err := c.WaitFor(ctx, wire.WaitRequest{ID: a.Job, Port: a.Port, Line: a.Line, Seq: a.Seq, Timeout: a.Timeout})
	switch {
	case err != nil:
	case !reply.Ready:
		err = errors.New(standing(a.Job, reply.Status, nil, reply.Message))
	case reply.Line != "":
		_, err = fmt.Fprintf(out, "job %s printed: %s\nits output goes on at \"seq\": %d\n", a.Job, reply.Line, reply.Next)
	case a.Port != 0:
		_, err = fmt.Fprintf(out, "job %s listens on port %d\n", a.Job, a.Port)
	default: // the job's own result, so that a wait for an approval ends as the call would have
		var result wire.Result
		if result, err = c.Get(ctx, a.Job); err == nil {
			_, err = fmt.Fprintf(out, "%s\n%s%s", standing(a.Job, result.Status, result.ExitCode, result.Message), result.Stdout, result.Stderr)
		}
	}
	return err
}
