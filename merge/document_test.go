package merge_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge"
)

func asUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const asYAML = "# note\nimage: a/😀 # note\nargs:\n- |\n  x\n  z\nresources: {limits: {cpu: 0.5}}\n"
	// YAML parsers refuse the tab and the pair of escapes.
	const asJSON = "{\n\t" + `"image": "a\/\ud83d\ude00", "args": ["x\nz\n"], "resources": {"limits": {"cpu": 0.5}}}` + "\n"
	want := decode[corev1.Container](t, `{name: c, image: "a/😀", args: ["x\nz\n"], resources: {limits: {cpu: 500m}}}`)
	for format, clean := range map[string]string{"YAML": asYAML, "JSON": asJSON} {
		for form, doc := range map[string]string{
			"clean":        clean,
			"BOM":          "\ufeff" + clean,
			"UTF-16LE":     asUTF16(clean, binary.LittleEndian),
			"UTF-16BE":     asUTF16(clean, binary.BigEndian),
			"CRLF":         strings.ReplaceAll("---\n"+clean, "\n", "\r\n"),
			"leading ---":  "# note\n---\n" + clean,
			"trailing ---": clean + "---\n# note\n",
			"end marker":   clean + "...",
		} {
			t.Run(format+" "+form, func(t *testing.T) {
				got, err := merge.Patch(corev1.Container{Name: "c"}, []byte(doc))
				must(t, err)
				assertEqual(t, "result", got, want)
			})
		}
	}
}

func TestEmptyDocumentsChangeNothing(t *testing.T) {
	base := decode[corev1.Container](t, `{name: c, args: [a]}`)
	for _, doc := range []string{"", " \n", "\ufeff", "\xff\xfe", "# note", "---", "---\n---\n", "null", "{}"} {
		got, err := merge.Patch(base, []byte(doc))
		must(t, err)
		assertIdentical(t, got, base)
		assertDisjoint(t, got, base)
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	got, err := merge.Patch(corev1.PodSpec{}, []byte(`
containers:
- &a {name: a, image: i, args: &args [x]}
- &b {name: b, image: j, tty: true}
- {name: c, <<: [*a, *b], command: *args}
- {<<: *b, name: d, tty: false}`))
	must(t, err)
	assertEqual(t, "result", got, decode[corev1.PodSpec](t, `containers: [{name: a, image: i, args: [x]},
		{name: b, image: j, tty: true}, {name: c, image: i, args: [x], tty: true, command: [x]}, {name: d, image: j}]`))
	assertDisjoint(t, got.Containers[2], got.Containers[0])
}

func TestUnquotedYAMLIsTypedAsKubectlTypesIt(t *testing.T) {
	const doc = `{hostNetwork: yes, hostPID: Off, priority: 1e3, activeDeadlineSeconds: 1_000, hostname: 2024-01-01, subdomain: 1.2.3,
		nodeName: !!str 12, nodeSelector: {80: a}, overhead: {cpu: .5, memory: 1e3}, volumes: [{name: v, secret: {defaultMode: 0644}}]}`
	got, err := merge.Patch(corev1.PodSpec{}, []byte(doc))
	must(t, err)
	assertEqual(t, "result", got, decode[corev1.PodSpec](t, doc))
}

func TestLargeIntegersStayExact(t *testing.T) {
	for _, format := range []string{`{"%s": %s}`, `%s: %s`} {
		doc := func(name, number string) []byte { return fmt.Appendf(nil, format, name, number) }
		pod, err := merge.Patch(corev1.PodSpec{}, doc("activeDeadlineSeconds", "9007199254740993"))
		must(t, err)
		assertIdentical(t, *pod.ActiveDeadlineSeconds, 9007199254740993)

		const huge = "123456789012345678901234567890"
		for number, want := range map[string]any{"9007199254740993": int64(9007199254740993), huge: json.Number(huge)} {
			untyped, err := merge.Patch(map[string]any{}, doc("k", number))
			must(t, err)
			assertIdentical(t, untyped["k"], want)
		}
		revision, err := merge.Patch(appsv1.ControllerRevision{}, doc("data", "["+huge+"]"))
		must(t, err)
		assertIdentical(t, string(revision.Data.Raw), "["+huge+"]")
	}
}
