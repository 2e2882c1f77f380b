package console

import (
	"errors"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/console/login"
	"github.com/sluice/sluice/internal/ops"
)

// browserField carries a key that the script keeps in the browser's storage. A cookie also goes to
// every other port of its host, and that storage does not, so no other server there can act with it.
const browserField = "browser"

type loginPage struct{ Next, Problem string }

// cookie is named for the installation, so that two on one host do not log each other out.
func (c *console) cookie(token string, seconds int) *http.Cookie {
	cookie := &http.Cookie{Name: login.CookiePrefix + c.Installation, Value: token, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if cookie.Secure = strings.HasPrefix(c.URL, "https:"); cookie.Secure {
		cookie.Name = login.SecurePrefix + cookie.Name
	}
	return cookie
}

func (c *console) token(r *http.Request) string {
	cookie, err := r.Cookie(c.cookie("", 0).Name)
	if err != nil {
		return ""
	}
	return cookie.Value
}

func (c *console) loggedIn(handle func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		session, err := c.Logins.Find(r.Context(), c.token(r))
		v := &visit{console: c, w: w, r: r, api: ops.Client{Conn: c.Conn, Operator: session.Operator}}
		reading := r.Method == http.MethodGet || r.Method == http.MethodHead
		switch {
		case errors.Is(err, login.ErrUnknown) && reading:
			c.showLogin(w, http.StatusUnauthorized, r.URL.RequestURI(), "")
		case errors.Is(err, login.ErrUnknown):
			c.showLogin(w, http.StatusUnauthorized, "/", "You are logged out, so nothing was done.")
		case err != nil:
			v.fail(err)
		case r.ParseForm() != nil:
			http.Error(w, "the form is malformed or too long", http.StatusBadRequest)
		case !reading && !session.From(r.PostForm.Get(browserField)):
			c.showLogin(w, http.StatusForbidden, "/", "This browser is not the one that logged in, or its storage was cleared, so nothing was done.")
		default:
			if err := handle(v); err != nil {
				v.fail(err)
			}
		}
	})
}

func (c *console) showLogin(w http.ResponseWriter, status int, next, problem string) {
	c.write(w, status, page{Template: "login", Title: "Log in", Body: loginPage{next, problem}})
}

func (c *console) logIn(w http.ResponseWriter, r *http.Request) {
	next, code := localPath(r.PostFormValue("next")), strings.TrimSpace(r.PostFormValue("code"))
	code = code[strings.LastIndexByte(code, '#')+1:] // a whole link will do
	token, err := c.Logins.Redeem(r.Context(), code, r.PostFormValue(browserField))
	switch {
	case errors.Is(err, login.ErrUnknown):
		c.showLogin(w, http.StatusUnauthorized, next, "That link has been used, or has expired. Get a new one.")
	case err != nil:
		c.showLogin(w, http.StatusServiceUnavailable, next, "Sluice cannot reach NATS. Try again shortly.")
	default:
		http.SetCookie(w, c.cookie(token, int(login.SessionLife.Seconds())))
		http.Redirect(w, r, next, http.StatusSeeOther)
	}
}

// localPath returns target if every browser would take it for a path on this host, and else "/".
func localPath(target string) string {
	unsafe := func(r rune) bool { return r <= ' ' || r == '\\' }
	if !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//") || strings.ContainsFunc(target, unsafe) {
		return "/"
	}
	return target
}

func logOut(v *visit) error {
	if err := v.Logins.End(v.r.Context(), v.token(v.r)); err != nil {
		return err
	}
	http.SetCookie(v.w, v.cookie("", -1))
	return v.goTo("/login", "")
}
