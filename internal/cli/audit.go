package cli

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/textsafe"
)

// shownProblems bounds the problems that `audit verify` prints for people.
const shownProblems = 100

func newAuditCommand(g *globals) *cobra.Command {
	return parent("audit", "Verify and export the record of what ran", newAuditStatusCommand(g), newVerifyCommand(g), newExportCommand(g))
}

// readRecord seals the record, then visits it page by page. What came after the seal is left out,
// so every record that is visited has its checkpoint.
func (g *globals) readRecord(ctx context.Context, q audit.PageQuery, begin func(audit.Seal) error, visit func(audit.Page) error) error {
	seal, err := g.call(ctx, ops.Seal, ops.None{})
	if err == nil {
		err = begin(seal)
	}
	for q.Through = seal.Checkpoint; err == nil && q.From <= q.Through; q.Since = (time.Time{}) {
		var page audit.Page
		if page, err = g.call(ctx, ops.Records, q); err == nil {
			page.Lines = slices.DeleteFunc(page.Lines, func(l audit.Line) bool { return l.Seq > seal.Through && l.Subject != ledger.CheckpointSubject })
			q.From, err = page.Next, visit(page)
		}
	}
	return err
}

// readLines is readRecord for those who need the records, and must not miss any in silence.
func (g *globals) readLines(cmd *cobra.Command, since time.Time, visit func(audit.Line) error) error {
	var next, sealed uint64
	if since.IsZero() {
		next = 1
	}
	harmed := false
	err := g.readRecord(cmd.Context(), audit.PageQuery{Since: since}, func(seal audit.Seal) error {
		sealed = seal.Through
		return nil
	}, func(page audit.Page) error {
		harmed = harmed || len(page.Problems) > 0
		for _, line := range page.Lines {
			harmed, next = harmed || next > 0 && next <= sealed && line.Seq != next, line.Seq+1
			if err := visit(line); err != nil {
				return err
			}
		}
		return nil
	})
	if harmed {
		warn(cmd, "part of the record is missing or damaged; `sluice audit verify` says which")
	}
	return err
}

func newAuditStatusCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the ledger's size, how far it is sealed and shipped, and the public key",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := g.call(cmd.Context(), ops.AuditStatus, ops.None{})
			if err != nil {
				return err
			}
			if g.json {
				return g.printJSON(cmd, s)
			}
			var full string
			if s.Full {
				full = "new intents are refused; mend any fault, raise audit.max_size or lower audit.keep, and restart the dispatcher"
			}
			store := "the archive"
			if s.ClickHouse {
				store = fmt.Sprintf("ClickHouse, which is %d records and %.0f s behind", s.LagEvents, s.LagSeconds)
			}
			fields(cmd.OutOrStdout(), "ledger", fmt.Sprintf("%.1f of %.1f MiB", float64(s.LedgerBytes)/(1<<20), float64(s.LedgerLimit)/(1<<20)),
				"full", full, "records", s.Last, "sealed", s.Sealed, "moved", s.Moved, "store", store, "fault", s.Fault,
				"key", s.Keys[0], "trusted", s.Keys[1:])
			return nil
		},
	}
}

func newExportCommand(g *globals) *cobra.Command {
	var since string
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Write the record as JSON Lines, oldest first",
		Long:    "Write every job event, operator's action and checkpoint as JSON Lines, oldest first. `sluice audit verify FILE` checks the result.",
		Example: "  sluice audit export | gzip > record.jsonl.gz",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var from time.Time
			if err := parseMoment("since", since, &from); err != nil {
				return err
			}
			out, begun := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10), false
			err := g.readLines(cmd, from, func(line audit.Line) error {
				if begun = begun || !line.Time.Before(from.Truncate(time.Second)); !begun {
					return nil
				}
				return errors.Join(json.MarshalWrite(out, line), out.WriteByte('\n'))
			})
			return errors.Join(err, out.Flush())
		},
	}
	cmd.Flags().StringVar(&since, "since", "", sinceUsage)
	return cmd
}

// verifyOptions are the flags of `audit verify`.
type verifyOptions struct {
	keys   []string
	from   uint64
	anchor string
}

func newVerifyCommand(g *globals) *cobra.Command {
	var o verifyOptions
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Check that no record has been edited, removed or inserted",
		Long: "Check the ledger, the archive and ClickHouse against the signed hash chain, or check an export (- is stdin).\n" +
			"A file needs no server if --key is given. The exit status is 1 if anything is wrong.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var verdict audit.Verdict
			if len(args) == 0 {
				verdict, err = g.verifyLive(cmd.Context(), o)
			} else {
				verdict, err = g.verifyFile(cmd, args[0], o)
			}
			if err == nil {
				err = g.printVerdict(cmd, verdict)
			}
			if err == nil && len(verdict.Problems) > 0 {
				return exitCode(1)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.keys, "key", nil, "trust this public `key`, and only those given so (default: the dispatcher's, and audit.trusted_keys)")
	flags.Uint64Var(&o.from, "from", 1, "ignore the records before this `seq`, which were removed on purpose or not exported")
	flags.StringVar(&o.anchor, "anchor", "", "require the chain to pass through this `anchor`, from an earlier check")
	return cmd
}

func (o verifyOptions) verifier(usualKeys []string) (*audit.Verifier, error) {
	if o.keys == nil {
		o.keys = usualKeys
	}
	return audit.NewVerifier(o.keys, o.from, o.anchor)
}

func (g *globals) verifyLive(ctx context.Context, o verifyOptions) (audit.Verdict, error) {
	var verifier *audit.Verifier
	var sealed uint64
	err := g.readRecord(ctx, audit.PageQuery{From: o.from, Check: true}, func(seal audit.Seal) (err error) {
		verifier, err = o.verifier(seal.Keys)
		sealed = seal.Through
		return err
	}, func(page audit.Page) error {
		verifier.Note(page.Problems...)
		for _, line := range page.Lines {
			verifier.Add(line.Record())
		}
		return nil
	})
	if err != nil {
		return audit.Verdict{}, err
	}
	return verifier.Finish(sealed), nil
}

func (g *globals) verifyFile(cmd *cobra.Command, path string, o verifyOptions) (verdict audit.Verdict, err error) {
	var status audit.Status
	if o.keys == nil {
		if status, err = g.call(cmd.Context(), ops.AuditStatus, ops.None{}); err != nil {
			return verdict, fmt.Errorf("no --key is given, and no dispatcher can name one: %w", err)
		}
	}
	verifier, err := o.verifier(status.Keys)
	if err != nil {
		return verdict, err
	}
	input := io.NopCloser(cmd.InOrStdin())
	if path != "-" {
		if input, err = os.Open(path); err != nil {
			return verdict, err
		}
	}
	defer input.Close()
	return verifier.VerifyLines(input)
}

func (g *globals) printVerdict(cmd *cobra.Command, v audit.Verdict) error {
	if g.json {
		return g.printJSON(cmd, v)
	}
	out := cmd.OutOrStdout()
	for _, problem := range v.Problems[:min(len(v.Problems), shownProblems)] {
		fmt.Fprintln(out, textsafe.Visible(problem.String()))
	}
	if more := len(v.Problems) - shownProblems; more > 0 {
		fmt.Fprintf(out, "and %d more, which --json lists\n", more)
	}
	result := "the record is whole"
	if len(v.Problems) > 0 {
		result = "THE RECORD IS NOT WHOLE"
	}
	fields(out, "result", result, "verified", fmt.Sprintf("%d records under %d checkpoints", v.Records, v.Checkpoints), "anchor", v.Anchor)
	return nil
}
