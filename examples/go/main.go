// An agent on the Go client. It makes a change, tests it, and takes it back if the test fails.
//
//	go run ./examples/go ~/.local/state/sluice/agents/default.json 'gofmt -w .' 'go test ./...'
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/wire"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: agent CONTEXT-FILE CHANGE-COMMAND TEST-COMMAND")
		os.Exit(2)
	}
	if err := try(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		fmt.Println("not kept:", err)
		os.Exit(1)
	}
	fmt.Println("kept")
}

func try(ctx context.Context, contextFile, change, test string) error {
	c, err := client.Connect(contextFile)
	if err != nil {
		return err
	}
	defer c.Close()
	changed, err := run(ctx, c, wire.Intent{Command: change, Reason: "make the change"})
	if err == nil {
		_, err = run(ctx, c, wire.Intent{Command: test, Reason: "test the change"})
	}
	if err != nil && changed.Applied {
		_, undoErr := run(ctx, c, wire.Intent{Action: wire.ActionUndo, Job: changed.ID})
		return errors.Join(err, undoErr)
	}
	return err
}

// run shows a job's output as it comes, and fails unless the job succeeds.
func run(ctx context.Context, c *client.Client, intent wire.Intent) (result wire.Result, err error) {
	job, err := c.Submit(ctx, intent)
	if err != nil {
		return result, err
	}
	for frame, err := range job.Frames(ctx) {
		switch {
		case err != nil:
			return result, err
		case frame.Result != nil:
			result = *frame.Result
		case frame.Stream == wire.Stdout:
			fmt.Printf("%s", frame.Data())
		case frame.Stream == wire.Stderr:
			fmt.Fprintf(os.Stderr, "%s", frame.Data())
		case frame.Message != "":
			fmt.Fprintf(os.Stderr, "[%s] %s\n", frame.Status, frame.Message)
		}
	}
	if result.Status != wire.StatusCompleted {
		return result, fmt.Errorf("%s: %s", result.Status, result.Message)
	}
	if result.ExitCode != nil && *result.ExitCode != 0 {
		return result, fmt.Errorf("exit code %d", *result.ExitCode)
	}
	return result, nil
}
