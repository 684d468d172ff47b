// This program runs in a checkout of an earlier release. It reads pairs of a base
// and a layer, and writes what Overlay and Patch make of each, unless they refuse.
package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/safereconcile/safereconcile/merge"
)

func main() {
	map[string]func(){
		"configmaps":             serve[corev1.ConfigMap],
		"cronjobs":               serve[batchv1.CronJob],
		"daemonsets":             serve[appsv1.DaemonSet],
		"deployments":            serve[appsv1.Deployment],
		"ingressclasses":         serve[networkingv1.IngressClass],
		"jobs":                   serve[batchv1.Job],
		"persistentvolumeclaims": serve[corev1.PersistentVolumeClaim],
		"pods":                   serve[corev1.Pod],
		"replicasets":            serve[appsv1.ReplicaSet],
		"secrets":                serve[corev1.Secret],
		"services":               serve[corev1.Service],
		"statefulsets":           serve[appsv1.StatefulSet],
	}[os.Args[1]]()
}

func serve[T any]() {
	for pairs := json.NewDecoder(os.Stdin); pairs.More(); {
		var docs [2]json.RawMessage
		var base, layer T
		if err := errors.Join(pairs.Decode(&docs), json.Unmarshal(docs[0], &base), json.Unmarshal(docs[1], &layer)); err != nil {
			log.Fatal(err)
		}
		results := map[string]T{}
		if result, err := merge.Overlay(base, layer); err == nil {
			results["Overlay"] = result
		}
		if result, err := merge.Patch(base, docs[1]); err == nil {
			results["Patch"] = result
		}
		if err := json.NewEncoder(os.Stdout).Encode(results); err != nil {
			log.Fatal(err)
		}
	}
}
