package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/wire"
)

//go:embed templates assets
var files embed.FS

// page is what the layout shows around one template.
type page struct {
	Template, Title string
	// Section is the entry of the navigation that it is under.
	Section string
	// Phase changes when the page must be loaded again, since refreshing its live parts would not do.
	Phase string
	// Interval is how long a refresh waits, if not the usual time.
	Interval time.Duration
	Body     any

	Operator, Notice string
	Waiting          int
	// Paused lists what is paused.
	Paused []string
}

// pages parses the templates when the first is needed.
type pages struct{ load func() *template.Template }

func newPages(installation string) *pages {
	return &pages{sync.OnceValue(func() *template.Template {
		return template.Must(template.New("").Funcs(formats(installation)).ParseFS(files, "templates/*.html"))
	})}
}

// show completes a page and sends it.
func (v *visit) show(p page) error {
	open, err := v.call(ops.Open, ops.None{})
	if err != nil {
		return err
	}
	pauses, err := v.call(ops.Pauses, ops.None{})
	if err != nil {
		return err
	}
	for _, pause := range pauses {
		p.Paused = append(p.Paused, pause.String())
	}
	p.Operator, p.Notice = v.api.Operator, notices[v.r.Form.Get("done")]
	p.Waiting, _ = ops.Tally(open, wire.StatusAwaitingApproval)
	v.write(v.w, http.StatusOK, p)
	return nil
}

func (c *console) write(w http.ResponseWriter, status int, p page) {
	var html bytes.Buffer
	if err := c.pages.load().ExecuteTemplate(&html, p.Template+".html", p); err != nil {
		c.Log.Error("cannot render a page of the console", "page", p.Template, "error", err)
		http.Error(w, "the page cannot be shown; the dispatcher's log says why", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser has gone
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	content, err := files.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.8x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
