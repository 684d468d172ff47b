package explore

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/safereconcile/safereconcile/internal/sim"
)

// A line of the story tells of a move, or of a reconcile that did something.
type line struct {
	text    string
	of      *slot // Nil unless this is a reconcile.
	repeats int
}

func (l line) String() string {
	switch {
	case l.repeats >= maxTries/2:
		return l.text + " (again and again)"
	case l.repeats > 0:
		return fmt.Sprintf("%s (%d times)", l.text, l.repeats+1)
	}
	return l.text
}

// storyEnds is how many lines are shown at each end of a story that would not shrink.
const storyEnds = 30

// Err returns the misuse that ended the run, or its broken rule with the story, or nil.
func (w *World) Err() error {
	if w.misuse != nil || w.failure == nil {
		return w.misuse
	}
	var story strings.Builder
	for i, l := range w.story {
		switch skipped := len(w.story) - 2*storyEnds; {
		case i < storyEnds || i >= storyEnds+skipped:
			fmt.Fprintf(&story, "%3d. %s\n", i+1, l)
		case i == storyEnds:
			fmt.Fprintf(&story, "     (%d more)\n", skipped)
		}
	}
	return fmt.Errorf("finalizertest: broken rule: %s\n%s%3d. BROKEN: %[1]s\n     %[4]s",
		w.failure.rule, &story, len(w.story)+1, strings.ReplaceAll(strings.TrimSpace(w.failure.detail), "\n", "\n     "))
}

// Tell adds a move to the story.
func (w *World) Tell(format string, args ...any) {
	if w.Narrates {
		w.addLine(line{text: fmt.Sprintf(format, args...)})
	}
}

// addLine counts a reconcile as a repeat of the same object's last one, if that read
// the same and no move lies between them.
func (w *World) addLine(next line) {
	if w.pass != nil {
		w.pass.note("[meanwhile %s]", next.text)
		return
	}
	for i, last := range slices.Backward(w.story) {
		if last.of != nil && last.text == next.text {
			w.story[i].repeats++
			return
		}
		if last.of == nil || last.of == next.of {
			break
		}
	}
	w.story = append(w.story, next)
}

// note adds a part to the line of a reconcile.
func (p *pass) note(format string, args ...any) {
	p.parts = append(p.parts, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
}

func (w *World) tellPass(p *pass, stale bool) {
	if last := p.slot.last; last.Stuck() && last.state() == waiting {
		p.parts = append(p.parts, last.Message)
	}
	if !w.Narrates || len(p.parts) == 0 {
		return
	}
	subject := p.slot.String()
	if stale {
		subject += " from a stale cache"
	}
	w.addLine(line{text: "reconcile " + subject + ": " + strings.Join(p.parts, "; "), of: p.slot})
}

func (c call) String() string {
	switch c.Verb {
	case "":
		return c.label
	case sim.List:
		return "list " + c.Kind
	}
	return string(c.Verb) + " " + describe(c.Kind, c.Key)
}

func (p *pass) noteFault(c call, fault Move) {
	what, when := "FAILURE", "before it takes effect"
	if fault.Op == Crash {
		what = "CRASH"
	}
	if fault.After {
		when = "after it took effect"
	}
	p.lastErr = errInjected
	p.note("%s injected at %s, %s", what, c, when)
}

// noteCall leaves out the reads that succeed. It runs before the audit, so the
// slot still shows the state from before the call.
func (w *World) noteCall(p *pass, c call, err error) {
	switch s := p.slot; {
	case !w.Narrates:
	case err != nil && errors.Is(err, p.lastErr):
		p.note("%s fails", c)
	case err != nil:
		p.note("%s returns %s", c, cmp.Or(string(apierrors.ReasonForError(err)), fmt.Sprintf("%.200q", err)))
		p.lastErr = err
	case c.label == provisioning && len(p.parts) == 0 && s.provisioned: // It did nothing new.
	case c.isUser:
		p.note("%s succeeds", c)
	case c.Patch != nil && p.user == "" && c.Kind == s.kind.Kind() && c.Key == s.key:
		// Package finalizer has patched the object. Only a store's call has a Patch, and no observer's.
		switch added := len(w.lastChange().Object.GetFinalizers()) - len(s.live.GetFinalizers()); {
		case added < 0 || !s.isActive():
			p.note("the finalizer is removed")
		case added > 0:
			p.note("the finalizer is added")
		default:
			p.note("its parents or holds are recorded")
		}
	case !c.reads():
		p.note("%s", c)
	}
}
