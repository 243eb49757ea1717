{{- if ne (toString .Values.confinement) "false" }}
# Generated from manifests/base/confinement.yaml by `python -m tools.generate`.
# These narrow the rights of the operator's own account. They apply to nobody else.
# `matchConstraints` spells out its defaults, or a server-side apply would see a change in it.
#
# Other admission plugins may add labels, sidecars and volumes to a placeholder before it is
# validated. The API server fills in `managedFields` before they run, so that tells which fields
# the operator itself sent.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: respread-creates-placeholders
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: "*"
  matchConditions:
    - name: by-respread
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:respread'
    - name: not-a-dry-run
      expression: "!(has(request.dryRun) && request.dryRun)"
  variables:
    - name: sent
      expression: object.metadata.?managedFields.orValue([]).map(entry, dyn(entry).fieldsV1)
    - name: pause
      expression: object.spec.containers.filter(container, container.name == 'pause')
  validations:
    - message: respread may create only placeholders, owned by a policy and labelled as such
      expression: >-
        object.metadata.?ownerReferences.orValue([]).map(owner, owner.kind) in
        [['SpreadPolicy'], ['ClusterSpreadPolicy']] &&
        object.metadata.ownerReferences[0].apiVersion.startsWith('respread.io/') &&
        'respread.io/placeholder-for' in object.metadata.?labels.orValue({}) &&
        size(variables.sent) == 1 &&
        variables.sent[0][?'f:metadata'][?'f:labels'].orValue({}).all(key, key in
        ['.', 'f:respread.io/placeholder-for', 'f:respread.io/placeholder-group'])
    - message: a placeholder must have the priority class respread-placeholder
      expression: object.spec.?priorityClassName.orValue('') == 'respread-placeholder'
    - message: a placeholder gets no credentials, volumes, host namespaces or node of its choosing
      expression: >-
        variables.sent.all(fields,
        'f:automountServiceAccountToken' in fields['f:spec'] &&
        !fields['f:spec'].exists(key, key in
        ['f:serviceAccountName', 'f:serviceAccount', 'f:volumes', 'f:resourceClaims',
        'f:hostNetwork', 'f:hostPID', 'f:hostIPC', 'f:nodeName'])) &&
        object.spec.?automountServiceAccountToken.orValue(true) == false
    - message: a placeholder has one container, pause, with no command, environment or probe
      expression: >-
        variables.sent.all(fields,
        !('f:initContainers' in fields['f:spec']) &&
        fields['f:spec']['f:containers'].all(name, name == 'k:{"name":"pause"}' &&
        !fields['f:spec']['f:containers'][name].exists(key, key in
        ['f:command', 'f:args', 'f:env', 'f:envFrom', 'f:lifecycle',
        'f:startupProbe', 'f:livenessProbe', 'f:readinessProbe'])))
    - message: a placeholder gets no privileges
      expression: >-
        variables.pause.all(container,
        !container.?securityContext.?privileged.orValue(false) &&
        size(container.?securityContext.?capabilities.?add.orValue([])) == 0)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: respread-creates-placeholders
spec:
  policyName: respread-creates-placeholders
  validationActions: [Deny]
---
# An eviction is another resource, which budgets govern.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: respread-deletes-placeholders
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [DELETE]
        scope: "*"
  matchConditions:
    - name: by-respread
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:respread'
  validations:
    - message: respread may delete only placeholders; other pods it must evict
      expression: >-
        'respread.io/placeholder-for' in oldObject.metadata.?labels.orValue({}) &&
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.kind in ['SpreadPolicy', 'ClusterSpreadPolicy'])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: respread-deletes-placeholders
spec:
  policyName: respread-deletes-placeholders
  validationActions: [Deny]
---
# The API server already keeps nearly all the rest of a pod's spec from changing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: respread-marks-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status]
        operations: [UPDATE]
        scope: "*"
  matchConditions:
    - name: by-respread
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:respread'
  validations:
    - message: respread may not change a pod's images
      expression: >-
        object.spec.containers.map(c, c.image) == oldObject.spec.containers.map(c, c.image) &&
        object.spec.?initContainers.orValue([]).map(c, c.image) ==
        oldObject.spec.?initContainers.orValue([]).map(c, c.image)
    - message: respread may not turn a pod into a placeholder
      expression: >-
        !('respread.io/placeholder-for' in object.metadata.?labels.orValue({})) ||
        'respread.io/placeholder-for' in oldObject.metadata.?labels.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: respread-marks-pods
spec:
  policyName: respread-marks-pods
  validationActions: [Deny]
---
# Matters only with the rights of the full install.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: respread-taints-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
        scope: "*"
  matchConditions:
    - name: by-respread
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:respread'
  variables:
    - name: key
      expression: "'status-taint.cluster-autoscaler.kubernetes.io/respread'"
    - name: taints
      expression: object.spec.?taints.orValue([])
  validations:
    - message: on a node, respread may change only its own taint
      expression: >-
        variables.taints.filter(taint, taint.key != variables.key) ==
        oldObject.spec.?taints.orValue([]).filter(taint, taint.key != variables.key) &&
        [object.spec, oldObject.spec].all(spec, dyn(spec).all(field, field == 'taints' ||
        dyn(object.spec)[?field] == dyn(oldObject.spec)[?field])) &&
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field,
        dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field])
    - message: the effect of respread's taint must be NoSchedule
      expression: >-
        variables.taints.all(taint, taint.key != variables.key || taint.effect == 'NoSchedule')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: respread-taints-nodes
spec:
  policyName: respread-taints-nodes
  validationActions: [Deny]
---
# A webhook on other resources could read them all, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: respread-hooks-new-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations]
        operations: [UPDATE]
        scope: "*"
  matchConditions:
    - name: by-respread
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:respread'
  validations:
    - message: respread's webhook may see only new pods and its own uninstall, and must fail open
      expression: >-
        object.?webhooks.orValue([]).all(hook, hook in oldObject.?webhooks.orValue([]) ||
        (hook.failurePolicy == 'Ignore' && hook.?rules.orValue([]).all(rule,
        (rule.resources == ['pods'] && rule.operations == ['CREATE']) ||
        (rule.resources == ['namespaces', 'serviceaccounts'] && rule.operations == ['DELETE'] &&
        hook.?namespaceSelector.?matchLabels[?'kubernetes.io/metadata.name'].orValue('') ==
        '{{ .Release.Namespace }}'))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: respread-hooks-new-pods
spec:
  policyName: respread-hooks-new-pods
  validationActions: [Deny]
{{- end }}
