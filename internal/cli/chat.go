package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/modeltext"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

var errChatStopped = errors.New("stopped; the turn's unfinished jobs are cancelled")

// chatter is one run of `sluice chat`.
type chatter struct {
	follower
	g       *globals
	cmd     *cobra.Command
	loop    *chat.Loop
	client  *client.Client
	session string
	screen  chatScreen
}

func newChatCommand(g *globals) *cobra.Command {
	c := &chatter{g: g}
	var place wire.Intent
	cmd := &cobra.Command{
		Use:   "chat [flags] [MESSAGE]",
		Short: "Talk to a language model that acts through Sluice",
		Long: `Talk to the model that chat.url and chat.model name. Its tool calls are jobs in the current folder.
Without a message, each line of standard input is one. Ctrl-C stops a turn and cancels its jobs; Ctrl-D leaves.
The model's words go to standard output; commands, their output and approvals go to standard error.`,
		Example: `  SLUICE_CHAT_URL=http://localhost:11434/v1 SLUICE_CHAT_MODEL=qwen3 sluice chat
  sluice chat --session fix --approve-here 'Why does the build fail?'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			c.cmd, c.screen = cmd, chatScreen{out: cmd.OutOrStdout(), side: cmd.ErrOrStderr()}
			if err := c.open(place); err != nil {
				return err
			}
			if len(args) > 0 {
				return c.say(strings.Join(args, " "))
			}
			return c.converse()
		},
	}
	cmd.Flags().StringVar(&c.session, "session", "", "go on in this session, or make one of this name")
	cmd.Flags().StringVar(&place.Workspace, "workspace", "", "start in this workspace, not in the current folder")
	c.addFlags(cmd)
	return cmd
}

// chatSettings are this command's or, if it names no model, those in the local stack's config file.
func (g *globals) chatSettings(ctx context.Context) (config.Chat, error) {
	if err := g.reach(ctx); err != nil || g.config.Chat.URL != "" || g.link.stack.Config == "" {
		return g.config.Chat, err
	}
	stack, err := config.Load(g.link.stack.Config, os.Environ())
	if err != nil {
		return config.Chat{}, err
	}
	return stack.Chat, nil
}

func (c *chatter) open(place wire.Intent) error {
	ctx := c.cmd.Context()
	settings, err := c.g.chatSettings(ctx)
	if err != nil {
		return err
	}
	if c.loop, err = chat.New(settings, os.Getenv); err != nil {
		return err
	}
	if c.client, err = c.g.agentClient(ctx); err != nil {
		return err
	}
	if c.session != "" && place.Workspace == "" {
		if session, err := c.client.Session(ctx, c.session); err == nil && session.Workspace != "" {
			return nil // it goes on where it was
		}
	}
	if err := c.g.placeHere(c.cmd, &place); err != nil {
		return err
	}
	session, err := c.client.OpenSession(ctx, wire.OpenRequest{Session: c.session, Workspace: place.Workspace, WorkingDir: place.WorkingDir})
	if err == nil && c.session == "" {
		c.session = session.ID
		warn(c.cmd, "new session; come back to it with `sluice chat --session %s%s`", session.ID, agentFlag(c.g.agent))
	}
	return err
}

// converse goes on after a failed turn only if a person is there to see it.
func (c *chatter) converse() error {
	file, isFile := c.cmd.InOrStdin().(*os.File)
	person := isFile && term.IsTerminal(int(file.Fd()))
	input := bufio.NewReaderSize(c.cmd.InOrStdin(), chat.MaxMessageBytes+len("\r\n"))
	c.cmd.SetIn(input) // an approval's answer may come from here too
	for {
		if person {
			fmt.Fprint(c.screen.side, "\n> ")
		}
		line, end := input.ReadSlice('\n')
		if errors.Is(end, bufio.ErrBufferFull) {
			return fmt.Errorf("a line is over the limit of %d KiB", chat.MaxMessageBytes>>10)
		}
		if text := strings.TrimSpace(strings.TrimPrefix(string(line), "\ufeff")); text != "" {
			err := c.say(text)
			if err != nil && !person {
				return err
			}
			if _, told := errors.AsType[exitCode](err); err != nil && !told {
				warn(c.cmd, "%v", err)
			}
		}
		if errors.Is(end, io.EOF) {
			return nil
		} else if end != nil {
			return end
		}
	}
}

// say runs one turn. The first interrupt stops it, and a second ends this process as usual.
func (c *chatter) say(text string) error {
	signalled, release := signal.NotifyContext(c.cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer release()
	context.AfterFunc(signalled, release)
	ctx, fail := context.WithCancelCause(signalled)
	defer fail(nil)
	reply, err := c.loop.Send(ctx, c.client, chat.Message{Session: c.session, Text: text, Wait: !c.noWait, Watch: func(event chat.Event) {
		if err := c.show(event); err != nil {
			fail(err)
		}
	}})
	c.screen.endLine()
	switch {
	case err != nil && signalled.Err() != nil:
		return errChatStopped
	case err == nil && c.g.json:
		err = c.g.printJSON(c.cmd, struct {
			Type string `json:"type"`
			chat.Reply
		}{"reply", reply})
	}
	if err == nil && reply.AwaitingApproval != "" {
		return exitCode(exitRefused)
	}
	return err
}

func (c *chatter) show(event chat.Event) (err error) {
	if c.g.json {
		err = c.g.printJSON(c.cmd, event)
	} else {
		c.screen.show(event)
	}
	if err != nil || event.Frame == nil || event.Frame.Status != wire.StatusAwaitingApproval || c.noWait {
		return err
	}
	c.screen.endLine()
	if stop, err := c.awaitApproval(c.cmd, c.g, c.client, event.Job, *event.Frame); stop {
		return err
	}
	return nil
}

// chatScreen prints a turn for people. Neither the model nor a command can send it control characters.
type chatScreen struct {
	out, side io.Writer
	// open is the writer whose last line has not ended, and job is whose output came last.
	open io.Writer
	job  string
	// streamed holds the running jobs whose output has been shown.
	streamed map[string]bool
}

func (s *chatScreen) show(event chat.Event) {
	switch event.Type {
	case chat.EventTurn:
		s.streamed = map[string]bool{}
	case chat.EventText:
		s.write(s.out, event.Text)
	case chat.EventNotice:
		s.line("sluice: " + event.Text)
	case chat.EventCall:
		s.job = event.Job
		s.line(fmt.Sprintf("[job %s] %s", event.Job, describeCall(event)))
	case chat.EventFrame:
		if data := event.Frame.Data(); len(data) > 0 {
			s.streamed[event.Job] = true
			s.output(event.Job, string(data))
		} else if event.Frame.Type == wire.FrameGap {
			s.line("sluice: some output is left out here")
		} else if event.Frame.Message != "" && event.Frame.Status != wire.StatusAwaitingApproval {
			s.line("sluice: " + event.Frame.Message)
		}
	case chat.EventResult:
		result := *event.Result
		if s.streamed[event.Job] {
			result.Stdout, result.Stderr = "", ""
		}
		s.output(event.Job, "")
		s.line(strings.TrimSuffix(modeltext.Result(result), "\n"))
	}
}

func describeCall(event chat.Event) string {
	var arguments struct {
		Command string `json:"command"`
	}
	if event.Tool == string(wire.ActionExecute) && json.Unmarshal([]byte(event.Arguments), &arguments) == nil {
		return "$ " + textsafe.Visible(cmp.Or(arguments.Command, event.Arguments))
	}
	return textsafe.Visible(event.Tool + " " + textsafe.Shorten(event.Arguments, 200))
}

// output names the job whenever it is not the one that printed last.
func (s *chatScreen) output(job, text string) {
	if s.job != job {
		s.job = job
		s.line("[job " + job + "]")
	}
	s.write(s.side, text)
}

func (s *chatScreen) write(w io.Writer, text string) {
	if text == "" {
		return
	}
	if s.open != w {
		s.endLine()
	}
	fmt.Fprint(w, textsafe.Block(strings.ReplaceAll(text, "\r\n", "\n")))
	if s.open = w; strings.HasSuffix(text, "\n") {
		s.open = nil
	}
}

func (s *chatScreen) line(text string) {
	s.endLine()
	s.write(s.side, text+"\n")
}

func (s *chatScreen) endLine() {
	if s.open != nil {
		fmt.Fprintln(s.open)
		s.open = nil
	}
}
