package explore

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/internal/sim"
)

// A Failure is a broken rule.
type Failure struct {
	Rule   string
	Detail string
	// Story is what led to it, if the world was narrating.
	Story  []string
	Advice string

	subject string // With Rule, what a smaller case must share to be the same failure.
}

// storyEnds is how many lines are shown at each end of a story that would not shrink.
const storyEnds = 30

func (f *Failure) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "finalizertest: broken rule: %s\n", f.Rule)
	for i, line := range f.Story {
		switch skipped := len(f.Story) - 2*storyEnds; {
		case i < storyEnds || i >= storyEnds+skipped:
			fmt.Fprintf(&b, "%3d. %s\n", i+1, line)
		case i == storyEnds:
			fmt.Fprintf(&b, "     (%d more)\n", skipped)
		}
	}
	detail := strings.ReplaceAll(strings.TrimSpace(f.Detail), "\n", "\n     ")
	fmt.Fprintf(&b, "%3d. BROKEN: %s\n     %s", len(f.Story)+1, f.Rule, detail)
	if f.Advice != "" {
		b.WriteString("\n" + f.Advice)
	}
	return b.String()
}

// A story has a line for each move and each reconcile that did something.
type story struct {
	lines []line
}

type line struct {
	text  string
	of    *slot // Nil unless this is a reconcile.
	times int
}

// Narrate makes the world keep a story from now on.
func (w *World) Narrate() { w.story = &story{} }

func (s *story) render() []string {
	if s == nil {
		return nil
	}
	texts := make([]string, len(s.lines))
	for i, l := range s.lines {
		switch texts[i] = l.text; {
		case l.times >= patience/2:
			texts[i] += " (again and again)"
		case l.times > 1:
			texts[i] += fmt.Sprintf(" (%d times)", l.times)
		}
	}
	return texts
}

// add folds a reconcile into the same object's last one, if that read the same
// and no move lies between them.
func (s *story) add(next line) {
	for i := len(s.lines) - 1; next.of != nil && i >= 0 && s.lines[i].of != nil; i-- {
		if last := &s.lines[i]; last.text == next.text {
			last.times++
			return
		} else if last.of == next.of {
			break
		}
	}
	s.lines = append(s.lines, next)
}

// Tell narrates a move.
func (w *World) Tell(format string, args ...any) {
	if w.story != nil {
		w.tellLine(line{text: fmt.Sprintf(format, args...)})
	}
}

func (w *World) tellLine(l line) {
	if w.pass != nil {
		w.note("[meanwhile " + l.text + "]")
		return
	}
	w.story.add(l)
}

// note narrates a part of the reconcile under way.
func (w *World) note(part string) {
	if w.story != nil {
		w.pass.parts = append(w.pass.parts, strings.Join(strings.Fields(part), " "))
	}
}

func (w *World) tellPass(p *pass) {
	if w.story == nil {
		return
	}
	if last := p.slot.last; last.Stuck() && !last.retrying() {
		p.parts = append(p.parts, last.Message)
	}
	if len(p.parts) == 0 {
		return
	}
	source := ""
	if p.stale {
		source = " from a stale cache"
	}
	w.tellLine(line{fmt.Sprintf("reconcile %s%s: %s", p.slot, source, strings.Join(p.parts, "; ")), p.slot, 1})
}

func (c call) String() string {
	switch c.verb {
	case "":
		return c.label
	case sim.List:
		return "list " + c.kind
	}
	return string(c.verb) + " " + describe(c.kind, c.key)
}

func (w *World) noteFault(c call, when string) {
	if w.story == nil {
		return
	}
	what := "FAILURE"
	if w.process.crashed {
		what = "CRASH"
	}
	w.pass.lastErr = errInjected
	w.note(fmt.Sprintf("%s injected at %s, %s", what, c, when))
}

// noteCall leaves out the reads that succeed. It runs before the audit, so the
// slot still shows the state from before the call.
func (w *World) noteCall(p *pass, c call, err error) {
	if w.story == nil {
		return
	}
	switch {
	case err != nil && p.lastErr != nil && errors.Is(err, p.lastErr):
		w.note(c.String() + " fails")
	case err != nil:
		w.note(fmt.Sprintf("%s returns %s", c, brief(err)))
		p.lastErr = err
	case c.provisions && len(p.parts) == 0 && p.slot.provisioned == p.slot.uid:
	case c.isUser:
		w.note(c.label + " succeeds")
	case c.isOwnWrite:
		w.note(w.ownWrite(p.slot.live))
	case !c.reads():
		w.note(c.String())
	}
}

func brief(err error) string {
	if reason := apierrors.ReasonForError(err); reason != metav1.StatusReasonUnknown {
		return string(reason)
	}
	return fmt.Sprintf("%.200q", err.Error())
}

// ownWrite names what a patch by package finalizer has just done.
func (w *World) ownWrite(old finalizer.Object) string {
	history := w.Server.History()
	now := history[len(history)-1].Object
	changed := func(key string) bool { return old.GetAnnotations()[key] != now.GetAnnotations()[key] }
	switch {
	case terminating(old) || len(now.GetFinalizers()) < len(old.GetFinalizers()):
		return "the finalizer is removed"
	case !slices.Equal(old.GetFinalizers(), now.GetFinalizers()):
		return "the finalizer is added"
	case slices.ContainsFunc(w.process.holds, func(h hold) bool { return changed(h.Name) }):
		return "what it holds is recorded"
	case slices.ContainsFunc(w.process.holds, func(h hold) bool { return changed(holdrecord.MarkPrefix + h.Name) }):
		return "its release is begun or called off"
	}
	return "it is admitted"
}
