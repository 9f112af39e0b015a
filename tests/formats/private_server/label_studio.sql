CREATE TABLE "hjd_al_gate_campaign" ("project_id" integer NOT NULL PRIMARY KEY, "rules_json" text NOT NULL);
CREATE TABLE "hjd_al_gate_place" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "project_id" integer NOT NULL, "task_id" integer NOT NULL, "user_id" integer NOT NULL, "held_until" datetime NULL, "shown" bool NOT NULL, "draft" text NULL CHECK ((JSON_VALID("draft") OR "draft" IS NULL)));
CREATE TABLE "hjd_al_gate_participant" ("id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "project_id" integer NOT NULL, "user_id" integer NOT NULL UNIQUE, "external_id" text NOT NULL, "guest" bool NOT NULL, "items" integer NOT NULL, "about" text NOT NULL CHECK ((JSON_VALID("about") OR "about" IS NULL)), "checks_json" text NOT NULL CHECK ((JSON_VALID("checks_json") OR "checks_json" IS NULL)), "started_at" datetime NOT NULL, "seen_at" datetime NOT NULL, "finished" bool NOT NULL);
CREATE INDEX "hjd_al_gate_place_task_id_a9b065d2" ON "hjd_al_gate_place" ("task_id");
CREATE INDEX "hjd_al_gate_place_user_id_decd825e" ON "hjd_al_gate_place" ("user_id");
CREATE INDEX "hjd_al_gate_place_held_until_300d5dd2" ON "hjd_al_gate_place" ("held_until");
INSERT INTO authtoken_token ("key", "created", "user_id") VALUES ('0123456789012345678901234567890123456789', '2027-01-09 23:36:16.646677', 1);
INSERT INTO authtoken_token ("key", "created", "user_id") VALUES ('b3c406153637cf614d8ffe9833a434ae41065a0f', '2027-01-09 23:36:43.330924', 2);
INSERT INTO authtoken_token ("key", "created", "user_id") VALUES ('2c76c0960d3925cb981cdc84fb8877674be62e9e', '2027-01-09 23:36:43.472238', 3);
INSERT INTO authtoken_token ("key", "created", "user_id") VALUES ('b444c38ffcdd00d66b94dbef9b8b15ec4a8443aa', '2027-01-09 23:36:43.624097', 4);
INSERT INTO authtoken_token ("key", "created", "user_id") VALUES ('51cc695ba0ea53d15c0eda9bb4939628e808fc13', '2027-01-09 23:36:43.785059', 5);
INSERT INTO authtoken_token ("key", "created", "user_id") VALUES ('36e11be1ca076773500e6c05e94cf6e59f6646ce', '2027-01-09 23:36:53.128081', 6);
INSERT INTO authtoken_token ("key", "created", "user_id") VALUES ('16cd50fe788da15d02bfb63b81ecbe22995ec285', '2027-01-09 23:36:56.636387', 7);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (1, '{}', '0052_auto_20241030_1757', 'FINISHED', '2027-01-09 23:29:31.884577', '2027-01-09 23:29:31.922753', NULL);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (2, '{}', '0054_add_brin_index_updated_at', 'FINISHED', '2027-01-09 23:29:34.625489', '2027-01-09 23:29:34.668297', NULL);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (3, '{}', '0013_cleanup_inconsistent_filtergroup_20250624_2119', 'FINISHED', '2027-01-09 23:32:42.886507', '2027-01-09 23:32:42.886565', NULL);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (4, '{}', '0016_migrate_agreement_selected_annotators_to_unique', 'FINISHED', '2027-01-09 23:32:44.200969', '2027-01-09 23:32:44.201073', NULL);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (5, '{}', '0017_update_agreement_selected_to_nested_structure', 'FINISHED', '2027-01-09 23:32:44.833508', '2027-01-09 23:32:44.841770', NULL);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (6, '{"updated_views": 0}', 'data_manager.migrations.0018_remove_allow_skip', 'FINISHED', '2027-01-09 23:32:45.697089', '2027-01-09 23:32:45.716759', NULL);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (7, '{}', '0028_auto_20241107_1031', 'FINISHED', '2027-01-09 23:32:46.812566', '2027-01-09 23:32:46.833442', NULL);
INSERT INTO core_asyncmigrationstatus ("id", "meta", "name", "status", "created_at", "updated_at", "project_id") VALUES (8, '{}', '0033_projects_soft_delete_indexes_async', 'FINISHED', '2027-01-09 23:35:37.102602', '2027-01-09 23:35:37.151659', NULL);
INSERT INTO django_migrations ("app", "name", "applied") VALUES ('hjd_al_gate', '0001_initial', '2027-01-09 23:32:51.895906');
INSERT INTO hjd_al_gate_campaign ("project_id", "rules_json") VALUES (1, '{"annotators":{"max_votes":7,"idle_minutes":10.0},"links":{"ann":{"key_digest":"6a39fac9c9cc55af9934932cfffd1406","votes":null},"bo":{"key_digest":"47896f034256c9c31dcb9d755d337c9e","votes":null},"cy":{"key_digest":"ad67ec8a501b3a64b31c23816aa8483b","votes":null},"guest":{"key_digest":"3a540b343232c1f0c00f7ef5043c0e73","votes":2}},"guests":["guest"],"barred":["cy","dee"],"erased":["6c154c73bf7c288c58dde09edf1448bd"],"study":{"key_digest":"eaf05eba73f382f112671d50886c51dd","settings":{"places":2,"items":2,"guests":false,"id_parameter":"PROLIFIC_PID","consent":"We keep your answers.","questions":[{"name":"age","text":"How old are you?","choices":["under 40","40 or more"]}],"checks":[{"text":"Choose green.","answer":"green","options":[]}],"code":"C0DE42","redirect":""},"checks":[{"data":{"text":"Choose green."},"expected":"green"}]},"guest_votes":2,"retired":[],"round_starts":[1],"last_sized_task":4,"more_rounds":false}');
INSERT INTO hjd_al_gate_participant ("id", "project_id", "user_id", "external_id", "guest", "items", "about", "checks_json", "started_at", "seen_at", "finished") VALUES (1, 1, 7, 'P1', 0, 2, '{"age": "40 or more"}', '[{"data": {"text": "Choose green."}, "expected": "green", "after": 1, "annotation": {"result": [{"from_name": "label", "to_name": "field_1", "type": "choices", "value": {"choices": ["green"]}}], "lead_time": 5.0, "was_cancelled": false, "id": 1073741824, "created_at": "2027-01-09T23:36:57.490724+00:00"}}]', '2027-01-09 23:36:56.646980', '2027-01-09 23:36:57.914813', 1);
INSERT INTO hjd_al_gate_place ("id", "project_id", "task_id", "user_id", "held_until", "shown", "draft") VALUES (1, 1, 1, 2, NULL, 1, NULL);
INSERT INTO hjd_al_gate_place ("id", "project_id", "task_id", "user_id", "held_until", "shown", "draft") VALUES (3, 1, 4, 4, NULL, 1, NULL);
INSERT INTO hjd_al_gate_place ("id", "project_id", "task_id", "user_id", "held_until", "shown", "draft") VALUES (4, 1, 4, 7, NULL, 1, NULL);
INSERT INTO hjd_al_gate_place ("id", "project_id", "task_id", "user_id", "held_until", "shown", "draft") VALUES (5, 1, 3, 7, NULL, 1, NULL);
INSERT INTO hjd_al_gate_place ("id", "project_id", "task_id", "user_id", "held_until", "shown", "draft") VALUES (6, 1, 2, 3, NULL, 1, NULL);
INSERT INTO hjd_al_gate_place ("id", "project_id", "task_id", "user_id", "held_until", "shown", "draft") VALUES (7, 1, 3, 2, '2027-01-09 23:46:59.031519', 1, '{"id": 3, "task": 3, "annotation": null, "user": "ann", "created_username": "ann", "created_at": "2027-01-09T23:36:59.363267+00:00", "result": [{"from_name": "why", "to_name": "field_1", "type": "textarea", "value": {"text": ["Unfinished"]}}], "lead_time": 1.0}');
INSERT INTO htx_user ("id", "password", "last_login", "is_superuser", "username", "email", "first_name", "last_name", "is_staff", "is_active", "date_joined", "last_activity", "activity_at", "phone", "avatar", "active_organization_id", "allow_newsletters", "custom_hotkeys") VALUES (1, 'pbkdf2_sha256$1000000$TcB1LPzs4CKrcfElVQmD1n$13Vr5vq4F25wruEGQwp0Jglf/cHUf4hUgv9K8KEBNJg=', NULL, 1, '', 'owner@example.com', '', '', 1, 1, '2027-01-09 23:36:15.892841', '2027-01-09 23:36:15.892767', '2027-01-09 23:36:16.657185', '', '', 1, NULL, '{}');
INSERT INTO htx_user ("id", "password", "last_login", "is_superuser", "username", "email", "first_name", "last_name", "is_staff", "is_active", "date_joined", "last_activity", "activity_at", "phone", "avatar", "active_organization_id", "allow_newsletters", "custom_hotkeys") VALUES (2, '!PcEVD34N8ZRXvNnONBMDOrBlMuR4cJWjVDwIe7Io', '2027-01-09 23:36:43.346568', 0, '', 'ann', '', '', 0, 1, '2027-01-09 23:36:43.323446', '2027-01-09 23:36:43.323352', '2027-01-09 23:36:43.324431', '', '', 1, NULL, '{}');
INSERT INTO htx_user ("id", "password", "last_login", "is_superuser", "username", "email", "first_name", "last_name", "is_staff", "is_active", "date_joined", "last_activity", "activity_at", "phone", "avatar", "active_organization_id", "allow_newsletters", "custom_hotkeys") VALUES (3, '!ifb3me2AJfBVBqxPhIMwbm8GEwF35BHeFh3HpEMk', '2027-01-09 23:36:43.483912', 0, '', 'bo', '', '', 0, 1, '2027-01-09 23:36:43.461327', '2027-01-09 23:36:43.461276', '2027-01-09 23:36:43.470487', '', '', 1, NULL, '{}');
INSERT INTO htx_user ("id", "password", "last_login", "is_superuser", "username", "email", "first_name", "last_name", "is_staff", "is_active", "date_joined", "last_activity", "activity_at", "phone", "avatar", "active_organization_id", "allow_newsletters", "custom_hotkeys") VALUES (4, '!E4WkbJivsSony9R6AlU4dIDnCc6HVJzJg58urswK', '2027-01-09 23:36:43.636458', 0, '', 'cy', '', '', 0, 1, '2027-01-09 23:36:43.612847', '2027-01-09 23:36:43.612777', '2027-01-09 23:36:43.622193', '', '', 1, NULL, '{}');
INSERT INTO htx_user ("id", "password", "last_login", "is_superuser", "username", "email", "first_name", "last_name", "is_staff", "is_active", "date_joined", "last_activity", "activity_at", "phone", "avatar", "active_organization_id", "allow_newsletters", "custom_hotkeys") VALUES (5, '!7OPRGx6GUPgygJfxUe9WmrGHB89A39WhyhON6Wms', '2027-01-09 23:36:43.821946', 0, '', 'erased 5', '', '', 0, 1, '2027-01-09 23:36:43.778919', '2027-01-09 23:36:43.778843', '2027-01-09 23:36:43.779876', '', '', 1, NULL, '{}');
INSERT INTO htx_user ("id", "password", "last_login", "is_superuser", "username", "email", "first_name", "last_name", "is_staff", "is_active", "date_joined", "last_activity", "activity_at", "phone", "avatar", "active_organization_id", "allow_newsletters", "custom_hotkeys") VALUES (6, '!ioYYXXxyawwsInfnDQhhTZCVeOw6ntAurb0gCkVL', '2027-01-09 23:36:53.143864', 0, '', 'dee', '', '', 0, 1, '2027-01-09 23:36:53.117428', '2027-01-09 23:36:53.117393', '2027-01-09 23:36:53.126602', '', '', 1, NULL, '{}');
INSERT INTO htx_user ("id", "password", "last_login", "is_superuser", "username", "email", "first_name", "last_name", "is_staff", "is_active", "date_joined", "last_activity", "activity_at", "phone", "avatar", "active_organization_id", "allow_newsletters", "custom_hotkeys") VALUES (7, '!MCMNGQgvDyVRN2tsHnAMekjliLENb7SBuHZpTl2A', '2027-01-09 23:36:56.705717', 0, '', 'p1', '', '', 0, 1, '2027-01-09 23:36:56.634672', '2027-01-09 23:36:56.634593', '2027-01-09 23:36:56.635519', '', '', 1, NULL, '{}');
INSERT INTO jwt_auth_jwtsettings ("organization_id", "api_tokens_enabled", "api_token_ttl_days", "created_at", "updated_at", "legacy_api_tokens_enabled") VALUES (1, 1, 73000, '2027-01-09 23:36:16.722296', '2027-01-09 23:36:16.723579', 1);
INSERT INTO organization ("id", "title", "created_at", "updated_at", "created_by_id", "token", "contact_info") VALUES (1, 'Label Studio', '2027-01-09 23:36:16.699510', '2027-01-09 23:36:16.699577', 1, 'QeWGeCKhAbpe3kIqJUTT25554iANwRZ9y8b8gSQk', NULL);
INSERT INTO organizations_organizationmember ("id", "created_at", "updated_at", "organization_id", "user_id", "deleted_at") VALUES (1, '2027-01-09 23:36:16.707520', '2027-01-09 23:36:16.707572', 1, 1, NULL);
INSERT INTO organizations_organizationmember ("id", "created_at", "updated_at", "organization_id", "user_id", "deleted_at") VALUES (2, '2027-01-09 23:36:43.340504', '2027-01-09 23:36:43.340601', 1, 2, NULL);
INSERT INTO organizations_organizationmember ("id", "created_at", "updated_at", "organization_id", "user_id", "deleted_at") VALUES (3, '2027-01-09 23:36:43.482565', '2027-01-09 23:36:43.482623', 1, 3, NULL);
INSERT INTO organizations_organizationmember ("id", "created_at", "updated_at", "organization_id", "user_id", "deleted_at") VALUES (4, '2027-01-09 23:36:43.635284', '2027-01-09 23:36:43.635361', 1, 4, NULL);
INSERT INTO organizations_organizationmember ("id", "created_at", "updated_at", "organization_id", "user_id", "deleted_at") VALUES (5, '2027-01-09 23:36:43.804654', '2027-01-09 23:36:43.804768', 1, 5, NULL);
INSERT INTO organizations_organizationmember ("id", "created_at", "updated_at", "organization_id", "user_id", "deleted_at") VALUES (6, '2027-01-09 23:36:53.142488', '2027-01-09 23:36:53.142550', 1, 6, NULL);
INSERT INTO organizations_organizationmember ("id", "created_at", "updated_at", "organization_id", "user_id", "deleted_at") VALUES (7, '2027-01-09 23:36:56.646548', '2027-01-09 23:36:56.646605', 1, 7, NULL);
INSERT INTO project ("id", "title", "label_config", "expert_instruction", "show_instruction", "model_version", "data_types", "is_published", "created_at", "updated_at", "created_by_id", "show_skip_button", "show_collab_predictions", "sampling", "task_data_login", "task_data_password", "overlap_cohort_percentage", "show_overlap_first", "control_weights", "token", "result_count", "organization_id", "is_draft", "description", "color", "enable_empty_annotation", "maximum_annotations", "min_annotations_to_start_training", "show_annotation_history", "show_ground_truth_first", "evaluate_predictions_automatically", "reveal_preannotations_interactively", "skip_queue", "parsed_label_config", "pinned_at", "label_config_hash", "custom_task_lock_ttl", "search_vector", "deleted_at", "deleted_by_id", "purge_at", "annotator_evaluation_enabled") VALUES (1, 'hjd-al: studio_project', '<View className="hjd">
  <Style>
/* Label Studio escapes angle brackets and ampersands in here, so no rule can use them. */

/* The side panels list regions, which a choice does not have. */
.lsf-sidepanels__wrapper { display: none !important; }
.lsf-sidepanels { padding: 0 !important; }

.hjd { max-width: 48rem; margin: 0 auto; padding-bottom: 1.5rem; overflow-wrap: anywhere; }
.hjd [class*=typography] { margin: 0 !important; white-space: pre-wrap; }
.hjd-rtl { direction: rtl; }

/* Each paragraph takes its direction from its own first letter. */
.hjd [class*=typography], .hjd textarea { unicode-bidi: plaintext; }
.hjd-field .lsf-richtext__line, .hjd-choices label span:not([class], :has(span)) {
  display: inline-block; vertical-align: top; unicode-bidi: plaintext; text-align: start; white-space: pre-wrap; tab-size: 4;
}

.hjd-field { margin: 0.75rem 0; padding: 0.6rem 1rem; border-radius: 8px; background: rgba(120, 130, 160, 0.1); }
.hjd-field .lsf-richtext__line { width: 100%; padding: 0; font-size: 1.2rem; line-height: 1.5; }
.hjd .hjd-caption *, .hjd summary { font-size: 0.75rem; letter-spacing: 0.06em; text-transform: uppercase; opacity: 0.7; }
.hjd .hjd-question * { padding-top: 0.6rem; font-size: 1.15rem; }

.hjd-choices label { width: 100%; padding: 0.25rem 0; font-size: 1.05rem; }
.hjd-choices small { font-size: 0.95rem; opacity: 0.7; }
.hjd-choices sup { display: inline-block; margin: 0 0.4rem; opacity: 0.6; }

/* A pair''s texts stand side by side, each above its choice. */
.hjd:has(.hjd-pair) { max-width: 64rem; }
.hjd-pair { display: grid; grid-template-columns: 1fr 1fr; column-gap: 0.75rem; }
.hjd-pair .hjd-field { min-width: 0; margin-top: 0; }
.hjd-sides .lsf-choices { display: grid; grid-template-columns: 1fr 1fr; gap: 0.4rem 0.75rem; direction: ltr; }
.hjd-sides .lsf-choice:nth-child(3) { grid-column: span 2; }

.hjd-scale .lsf-choices { display: grid; grid-template-columns: repeat(auto-fit, minmax(2.75rem, 1fr)); gap: 0.4rem; }
.hjd-scale.hjd-wordy .lsf-choices { grid-template-columns: repeat(auto-fit, minmax(6rem, 1fr)); }
.hjd :is(.hjd-scale, .hjd-sides) .lsf-choice { width: auto; margin: 0; }
.hjd :is(.hjd-scale, .hjd-sides) .lsf-choice__item { height: 100%; }
.hjd :is(.hjd-scale, .hjd-sides) label {
  height: 100%; margin: 0; padding: 0.5rem; justify-content: center; border: 1px solid rgba(120, 130, 160, 0.4); border-radius: 8px;
}
.hjd :is(.hjd-scale, .hjd-sides) label.ant-radio-wrapper-checked { border-color: #4c5fa9; background: rgba(76, 95, 169, 0.14); }
.hjd .hjd-scale label { flex-direction: column; align-items: center; justify-content: start; padding: 0.5rem 0.1rem; }
.hjd .hjd-scale label span:not([class]) { padding: 0; text-align: center; }
.hjd-scale label::after { display: none; }
.hjd-scale :is(small, sup) { display: block; }
.hjd-scale sup { position: static; line-height: 1.4; }

/* The private server unticks the others by itself. Elsewhere, the page can only point out the contradiction. */
.hjd-ticks .lsf-choice { margin: 0; }
.hjd-ticks .lsf-choice:last-child { font-style: italic; }
.hjd-contradiction { display: none; }
.hjd-ticks:has(.lsf-choice:last-child :checked):has(.lsf-choice:not(:last-child) :checked) .hjd-contradiction { display: block; }
.hjd .hjd-contradiction * { font-size: 0.95rem; color: #c0392b !important; }

.hjd-reason { padding-bottom: 0.75rem; border-bottom: 1px solid rgba(120, 130, 160, 0.3); }
.hjd .hjd-reason textarea:placeholder-shown:not(:focus) { height: 2.4rem; min-height: 0; }

.hjd details { border: 1px solid rgba(120, 130, 160, 0.3); border-radius: 8px; font-size: 0.95rem; line-height: 1.5; }
.hjd summary { padding: 0.5rem 1rem; font-weight: 600; cursor: pointer; opacity: 1; }
.hjd details div { padding: 0 1rem; overflow-x: auto; white-space: normal; }
.hjd details :is(p, ul, ol, pre, table, blockquote, h1, h2, h3, h4, h5, h6) { margin: 0 0 0.5rem; }
.hjd details :is(h1, h2, h3, h4, h5, h6) { font-size: 1.05rem; font-weight: 600; color: inherit; }
.hjd details :is(ul, ol, blockquote) { padding-inline-start: 1.5rem; list-style: revert; }
.hjd details :is(th, td) { padding: 0.2rem 0.6rem; border: 1px solid rgba(120, 130, 160, 0.3); overflow-wrap: normal; }
.hjd details pre { white-space: pre-wrap; }
.hjd details a { text-decoration: underline; }

/* Submit takes a reason as typed. Update stays disabled until the reason is added, so only then is Add shown. */
.hjd [data-testid=textarea-submit-section] { display: none; justify-content: end; padding-top: 0.5rem; }
.hjd [data-testid=textarea-counts] { display: none; }
.lsf-editor:has([data-testid=bottombar-update-button]:disabled) [data-testid=textarea-submit-section] { display: flex; }

/* It counts the items seen so far, and so says "1 of 1" with hundreds to come. */
.lsf-current-task__task-count { display: none; }

@media (hover: none) {
  .hjd .hjd-choices sup { display: none; }
  .hjd-choices label { padding: 0.5rem 0; }
}

@media (max-width: 760px) {
  .lsf-editor { width: 100%; }
  .hjd-pair, .hjd-sides .lsf-choices, .hjd-scale.hjd-wordy .lsf-choices { grid-template-columns: 1fr; }
  .hjd-sides .lsf-choice:nth-child(3) { grid-column: auto; }
  .hjd .hjd-scale.hjd-wordy label { flex-direction: row; gap: 0.5rem; padding: 0.5rem; }
  .hjd-scale.hjd-wordy :is(small, sup) { display: inline; }
  .lsf-menu-header__context, .lsf-menu-header__hotkeys, .lsf-current-task__task-id { display: none !important; }
  .lsf-menu-header { justify-content: space-between; }
  .lsf-bottombar__section:has(.lsf-history-buttons), .lsf-controls button[data-testid$=dropdown] { display: none; }
  .lsf-bottombar .lsf-current-task { min-width: 0; }
  .lsf-controls button { width: 7rem; border-radius: 4px !important; }
  .hjd textarea { font-size: 18px; } /* with less, an iPhone zooms in */
}
  </Style>
  <View className="hjd-field">
    <View className="hjd-caption"><Header value="Text"/></View>
    <Text name="field_1" value="$text"/>
  </View>
  <View className="hjd-question hjd-ltr"><Header value="Which colour?"/></View>
  <View className="hjd-choices hjd-ltr hjd-list hjd-wordy">
    <Choices name="label" toName="field_1" choice="single-radio" required="true"
             requiredMessage="Choose an answer, or press Skip if you cannot judge this item.">
      <Choice value="red" html="red"/>
      <Choice value="green" html="green"/>
      <Choice value="blue" html="blue"/>
    </Choices>
  </View>
  <View>
    <View className="hjd-caption"><Header value="Why? (optional)"/></View>
    <TextArea name="why" toName="field_1" rows="2" maxSubmissions="1" editable="true"
              placeholder="What in the text decided it for you? One sentence is enough."/>
  </View>
</View>', '', 0, '', '{"text": "Text"}', 0, '2027-01-09 23:36:21.288992', '2027-01-09 23:36:21.289070', 1, 1, 0, 'Sequential sampling', NULL, NULL, 100, 0, '{"label": {"overall": 1.0, "type": "Choices", "labels": {"red": 1.0, "green": 1.0, "blue": 1.0}}, "why": {"overall": 1.0, "type": "TextArea", "labels": {}}}', '44ouCaLgmiy8ZngaNozJ39SfJRWfzRN5Dnf98Z9p', 0, 1, 0, 'Run by hjd-al, which knows this project by the mark hjd-al-0fcc4bea584d7496', '#FFFFFF', 0, 3, 0, 0, 0, 0, 0, 'REQUEUE_FOR_OTHERS', '{"label": {"type": "Choices", "to_name": ["field_1"], "inputs": [{"type": "Text", "valueType": null, "value": "text"}], "labels": ["red", "green", "blue"], "labels_attrs": {"red": {"value": "red", "html": "red"}, "green": {"value": "green", "html": "green"}, "blue": {"value": "blue", "html": "blue"}}}, "why": {"type": "TextArea", "to_name": ["field_1"], "inputs": [{"type": "Text", "valueType": null, "value": "text"}], "labels": [], "labels_attrs": {}}}', NULL, -3452343739651139221, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO projects_projectsummary ("project_id", "created_at", "all_data_columns", "common_data_columns", "created_annotations", "created_labels", "created_labels_drafts") VALUES (1, '2027-01-09 23:36:21.345375', '{"text": 4}', '["text"]', '{}', '{}', '{}');
INSERT INTO session_policy_sessiontimeoutpolicy ("organization_id", "max_session_age", "created_at", "updated_at", "max_time_between_activity") VALUES (1, 11520, '2027-01-09 23:36:43.880130', '2027-01-09 23:36:43.880207', 4320);
INSERT INTO task ("id", "data", "created_at", "updated_at", "is_labeled", "project_id", "meta", "overlap", "file_upload_id", "updated_by_id", "inner_id", "total_annotations", "cancelled_annotations", "total_predictions", "comment_count", "last_comment_updated_at", "unresolved_comment_count", "precomputed_agreement", "allow_skip") VALUES (1, '{"text": "Thing 3 is rather red."}', '2027-01-09 23:36:42.074331', '2027-01-09 23:36:44.251681', 0, 1, '{"campaign": "hjd-al-0fcc4bea584d7496", "item": 4, "text": "-4647586574943648209", "check": "2c03d67d401f752fd55df912ea4d3c10"}', 3, NULL, NULL, 1, 1, 0, 0, 0, NULL, 0, NULL, 1);
INSERT INTO task ("id", "data", "created_at", "updated_at", "is_labeled", "project_id", "meta", "overlap", "file_upload_id", "updated_by_id", "inner_id", "total_annotations", "cancelled_annotations", "total_predictions", "comment_count", "last_comment_updated_at", "unresolved_comment_count", "precomputed_agreement", "allow_skip") VALUES (2, '{"text": "Thing 0 is rather red."}', '2027-01-09 23:36:42.074477', '2027-01-09 23:36:58.860585', 0, 1, '{"campaign": "hjd-al-0fcc4bea584d7496", "item": 1, "text": "771252725635823593", "check": "25fe6ec0dceff5b57e2ace89dfcfd4ef"}', 3, NULL, NULL, 2, 2, 0, 0, 0, NULL, 0, NULL, 1);
INSERT INTO task ("id", "data", "created_at", "updated_at", "is_labeled", "project_id", "meta", "overlap", "file_upload_id", "updated_by_id", "inner_id", "total_annotations", "cancelled_annotations", "total_predictions", "comment_count", "last_comment_updated_at", "unresolved_comment_count", "precomputed_agreement", "allow_skip") VALUES (3, '{"text": "Thing 1 is rather green."}', '2027-01-09 23:36:42.074536', '2027-01-09 23:36:57.899119', 0, 1, '{"campaign": "hjd-al-0fcc4bea584d7496", "item": 2, "text": "4197735648826820400", "check": "389ac2ddc6651c5a52d2c3f81d7c26ab"}', 3, NULL, NULL, 3, 1, 0, 0, 0, NULL, 0, NULL, 1);
INSERT INTO task ("id", "data", "created_at", "updated_at", "is_labeled", "project_id", "meta", "overlap", "file_upload_id", "updated_by_id", "inner_id", "total_annotations", "cancelled_annotations", "total_predictions", "comment_count", "last_comment_updated_at", "unresolved_comment_count", "precomputed_agreement", "allow_skip") VALUES (4, '{"text": "Thing 2 is rather blue."}', '2027-01-09 23:36:42.074591', '2027-01-09 23:36:57.111186', 0, 1, '{"campaign": "hjd-al-0fcc4bea584d7496", "item": 3, "text": "5829017445255084905", "check": "c7d38a2f555e0435a883f44837355d18"}', 3, NULL, NULL, 4, 2, 0, 0, 0, NULL, 0, NULL, 1);
INSERT INTO task_completion ("id", "result", "was_cancelled", "created_at", "updated_at", "task_id", "prediction", "lead_time", "result_count", "completed_by_id", "ground_truth", "parent_prediction_id", "last_action", "last_created_by_id", "project_id", "updated_by_id", "unique_id", "draft_created_at", "import_id", "bulk_created", "parent_annotation_id") VALUES (1, '[{"from_name": "label", "to_name": "field_1", "type": "choices", "value": {"choices": ["red"]}}, {"from_name": "why", "to_name": "field_1", "type": "textarea", "value": {"text": ["It says so."]}}]', 0, '2027-01-09 23:36:44.232775', '2027-01-09 23:36:44.232863', 1, '{}', 5.0, 2, 2, 0, NULL, NULL, NULL, 1, 2, 'c389a7d0a4144d8fa17e437591fa011b', NULL, NULL, 0, NULL);
INSERT INTO task_completion ("id", "result", "was_cancelled", "created_at", "updated_at", "task_id", "prediction", "lead_time", "result_count", "completed_by_id", "ground_truth", "parent_prediction_id", "last_action", "last_created_by_id", "project_id", "updated_by_id", "unique_id", "draft_created_at", "import_id", "bulk_created", "parent_annotation_id") VALUES (2, '[{"from_name": "label", "to_name": "field_1", "type": "choices", "value": {"choices": ["blue"]}}]', 0, '2027-01-09 23:36:44.641943', '2027-01-09 23:36:44.642054', 2, '{}', 5.0, 1, 5, 0, NULL, NULL, NULL, 1, 5, '187ee0a1a6cd48889364bfc10a73f65f', NULL, NULL, 0, NULL);
INSERT INTO task_completion ("id", "result", "was_cancelled", "created_at", "updated_at", "task_id", "prediction", "lead_time", "result_count", "completed_by_id", "ground_truth", "parent_prediction_id", "last_action", "last_created_by_id", "project_id", "updated_by_id", "unique_id", "draft_created_at", "import_id", "bulk_created", "parent_annotation_id") VALUES (3, '[{"from_name": "label", "to_name": "field_1", "type": "choices", "value": {"choices": ["blue"]}}]', 0, '2027-01-09 23:36:45.093281', '2027-01-09 23:36:45.093354', 4, '{}', 5.0, 1, 4, 0, NULL, NULL, NULL, 1, 4, 'a66cf1a027c2421a84c6faa93d68f3e0', NULL, NULL, 0, NULL);
INSERT INTO task_completion ("id", "result", "was_cancelled", "created_at", "updated_at", "task_id", "prediction", "lead_time", "result_count", "completed_by_id", "ground_truth", "parent_prediction_id", "last_action", "last_created_by_id", "project_id", "updated_by_id", "unique_id", "draft_created_at", "import_id", "bulk_created", "parent_annotation_id") VALUES (4, '[{"from_name": "label", "to_name": "field_1", "type": "choices", "value": {"choices": ["green"]}}]', 0, '2027-01-09 23:36:57.103129', '2027-01-09 23:36:57.103204', 4, '{}', 5.0, 1, 7, 0, NULL, NULL, NULL, 1, 7, '906fb062fa354dcbb4ac03c86270e076', NULL, NULL, 0, NULL);
INSERT INTO task_completion ("id", "result", "was_cancelled", "created_at", "updated_at", "task_id", "prediction", "lead_time", "result_count", "completed_by_id", "ground_truth", "parent_prediction_id", "last_action", "last_created_by_id", "project_id", "updated_by_id", "unique_id", "draft_created_at", "import_id", "bulk_created", "parent_annotation_id") VALUES (5, '[{"from_name": "label", "to_name": "field_1", "type": "choices", "value": {"choices": ["green"]}}]', 0, '2027-01-09 23:36:57.891756', '2027-01-09 23:36:57.891831', 3, '{}', 5.0, 1, 7, 0, NULL, NULL, NULL, 1, 7, '0547fd237e37453eb2d2a1ecf53490c8', NULL, NULL, 0, NULL);
INSERT INTO task_completion ("id", "result", "was_cancelled", "created_at", "updated_at", "task_id", "prediction", "lead_time", "result_count", "completed_by_id", "ground_truth", "parent_prediction_id", "last_action", "last_created_by_id", "project_id", "updated_by_id", "unique_id", "draft_created_at", "import_id", "bulk_created", "parent_annotation_id") VALUES (6, '[{"from_name": "label", "to_name": "field_1", "type": "choices", "value": {"choices": ["green"]}}]', 0, '2027-01-09 23:36:58.846833', '2027-01-09 23:36:58.846900', 2, '{}', 5.0, 1, 3, 0, NULL, NULL, NULL, 1, 3, '6e571a39bebf4e6fb2bf8a4abf8660f5', NULL, NULL, 0, NULL);
